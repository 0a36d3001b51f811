// Times the applications, with the command line and settings of bench.h. A case is APPLICATION_SIZE, as in hydro_small.
//
// BENCH_ITERATIONS=N runs exactly N iterations in one timed section with no warm-up, so the difference between the
// driver calls of two runs is the cost of the added iterations.
//
// Link this file with the other C files here, or compile it with -DFORTRAN and link it with fortran_stencil.f90.
#include "application.h"

#ifdef FORTRAN
// The Fortran module exports these, and checks that its regions run on a device.
void create_state(int size), run_iterations(long iteration_count), verify_and_destroy_state(void);
DEFINE_APPLICATION(fortran_stencil, 16, 48, 160, 6);
static const application *const applications[] = {&fortran_stencil_application};
static void require_device(void) {}
#else
#include <omp.h>
extern const application krylov_application, hydro_application, fdtd_application, stream_application,
    halo_application, walkers_application, pipeline_application, tiles_application, remap_application,
    particles_application;
static const application *const applications[] = {
    &krylov_application,  &hydro_application,    &fdtd_application,  &stream_application, &halo_application,
    &walkers_application, &pipeline_application, &tiles_application, &remap_application,  &particles_application};
static void require_device(void) { REQUIRE_DEVICE(); }
#endif

enum { CASE_COUNT = COUNT_OF(applications) * QUICK };

// The name is valid until the next call.
static const char *get_case_name(int case_index) {
  static const char *const size_names[] = {[SMALL] = "small", [MEDIUM] = "medium", [LARGE] = "large"};
  static char name[64];
  snprintf(name, sizeof name, "%s_%s", applications[case_index / QUICK]->name, size_names[case_index % QUICK]);
  return name;
}

static double time_section(const application *app, long iteration_count) {
  return TIME_LOOP(1, app->run_iterations(iteration_count));
}

// Returns the seconds per iteration: the median of three sections, or one section's if the runtime is very slow.
static double measure_steady_state(const application *app) {
  const double min_seconds = 0.015, max_seconds = 0.25;
  app->run_iterations(1);
  long iteration_count = 1;
  double first;
  while ((first = time_section(app, iteration_count)) < min_seconds)
    iteration_count = ceil(iteration_count * fmin(8, 1.3 * min_seconds / first));
  if (first > max_seconds) return first / iteration_count;
  double second = time_section(app, iteration_count), third = time_section(app, iteration_count);
  return fmax(fmin(first, second), fmin(fmax(first, second), third)) / iteration_count;
}

static void run_application(int case_index) {
  const application *app = applications[case_index / QUICK];
  long fixed_count = get_integer_setting("BENCH_ITERATIONS") ?: is_quick_mode() ? 2 : 0;
  start_case_timeout();
  app->create_state(app->sizes[is_quick_mode() ? QUICK : case_index % QUICK]);
  double seconds = fixed_count ? time_section(app, fixed_count) / fixed_count : measure_steady_state(app);
  app->verify_and_destroy_state();
  print_result(get_case_name(case_index), seconds);
}

int main(int argc, char **argv) {
  if (is_list_request(argc, argv)) {
    for (int index = 0; index < CASE_COUNT; index++) puts(get_case_name(index));
    return 0;
  }
  require_device();
  for (int index = 0; argc == 1 && index < CASE_COUNT; index++) run_application(index);
  for (char **name = argv + 1; *name; name++) {
    int index = 0;
    while (index < CASE_COUNT && strcmp(*name, get_case_name(index))) index++;
    if (index == CASE_COUNT) return report_unknown_case(*name);
    run_application(index);
  }
}
