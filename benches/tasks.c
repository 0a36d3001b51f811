// A task of the launch API beside the OpenMP region that does the same, and a plan beside the same list of tasks.
// LLVM's runtime has no such API.
#define _GNU_SOURCE
#include "../include/offramp.h"
#include "bench.h"
#include <dlfcn.h>
#include <omp.h>
#include <unistd.h>

// The program is linked against LLVM's runtime, so that both can list its cases.
#define API(name) ((__typeof__(offramp_##name) *)dlsym(RTLD_DEFAULT, "offramp_" #name))
#define BUFFER(array) OFFRAMP_BUFFER(READ_WRITE, array, 64 * sizeof(double))

static const char KERNELS[] = "void empty(void) {}"
                              "struct scaled { double *x, *y, factor; };"
                              "void scaled(struct scaled *a) { *a->x += a->factor * *a->y; }"
                              "void present(double **v) { *v[0] += v[1][1] * v[2][2] * v[3][3] * v[4][4] * v[5][5]; }";

static const offramp_kernel *load_kernel(const char *name) {
  static const offramp_module *module;
  static char image[1 << 16];
  const offramp_kernel *kernel;
  if (!module) {
    char path[] = "/tmp/offramp-kernels-XXXXXX", command[sizeof KERNELS + 128];
    close(mkstemp(path));
    snprintf(command, sizeof command, "echo '%s' | clang-22 -O2 -shared -fPIC -x c - -o %s", KERNELS, path);
    FILE *file = system(command) ? NULL : fopen(path, "rb");
    unlink(path);
    CHECK(file && API(module_load)(0, image, fread(image, 1, sizeof image, file), &module) == OFFRAMP_OK);
    fclose(file);
  }
  CHECK(API(module_kernel)(module, name, &kernel) == OFFRAMP_OK);
  return kernel;
}

static double time_submit(long iterations, offramp_task task) {
  __auto_type run = API(submit);
  return TIME_LOOP(iterations, CHECK(run(&task, 1, NULL) == OFFRAMP_OK));
}

static double time_region_empty(long iterations) { return TIME_LOOP(iterations, _Pragma("omp target") {}); }

static double time_task_empty(long iterations) {
  return time_submit(iterations, (offramp_task)OFFRAMP_TASK(.kernel = load_kernel("empty"), .grid = {1}));
}

static double time_with_present_data(long iterations, bool as_task) {
  double *a = allocate_ones(64), *b = allocate_ones(64), *c = allocate_ones(64), *d = allocate_ones(64),
         *e = allocate_ones(64), *f = allocate_ones(64), seconds;
  offramp_argument arguments[] = {BUFFER(a), BUFFER(b), BUFFER(c), BUFFER(d), BUFFER(e), BUFFER(f)};
#pragma omp target data map(tofrom: a[0:64]) map(to: b[0:64], c[0:64], d[0:64], e[0:64], f[0:64])
  if (as_task) {
    offramp_task task =
        OFFRAMP_TASK(.kernel = load_kernel("present"), .arguments = arguments, .argument_count = 6, .grid = {1});
    seconds = time_submit(iterations, task);
  } else {
    seconds = TIME_LOOP(iterations, _Pragma("omp target") *a += b[1] * c[2] * d[3] * e[4] * f[5]);
  }
  CHECK(a[0] == iterations + 1);
  free(a), free(b), free(c), free(d), free(e), free(f);
  return seconds;
}

static double time_region_present(long iterations) { return time_with_present_data(iterations, false); }

static double time_task_present(long iterations) { return time_with_present_data(iterations, true); }

// Twenty tasks, with no arguments, or with two present buffers and a value that changes in each iteration.
static double time_twenty_tasks(long iterations, bool as_plan, size_t argument_count) {
  enum { TASK_COUNT = 20 };
  double *x = allocate_ones(64), *y = allocate_ones(64), factor, seconds;
  offramp_argument bindings[] = {BUFFER(x), BUFFER(y), OFFRAMP_VALUE(factor)};
  offramp_argument slots[] = {OFFRAMP_SLOT(0), OFFRAMP_SLOT(1), OFFRAMP_SLOT(2)};
  offramp_task tasks[TASK_COUNT];
  for (int i = 0; i < TASK_COUNT; i++)
    tasks[i] = (offramp_task)OFFRAMP_TASK(.kernel = load_kernel(argument_count ? "scaled" : "empty"), .grid = {1},
                                          .arguments = as_plan ? slots : bindings, .argument_count = argument_count);
  __auto_type submit = API(submit);
  __auto_type launch = API(plan_launch);
#pragma omp target data map(tofrom: x[0:64]) map(to: y[0:64])
  if (as_plan) {
    offramp_plan *plan;
    CHECK(API(plan_create)(tasks, TASK_COUNT, bindings, argument_count, &plan) == OFFRAMP_OK);
    seconds = TIME_LOOP(iterations, factor = iteration & 1, CHECK(!launch(plan, bindings, argument_count, NULL, NULL)));
    CHECK(API(plan_destroy)(plan) == OFFRAMP_OK);
  } else {
    seconds = TIME_LOOP(iterations, factor = iteration & 1, CHECK(!submit(tasks, TASK_COUNT, NULL)));
  }
  CHECK(x[0] == 1 + (argument_count ? iterations / 2 * TASK_COUNT : 0));
  free(x), free(y);
  return seconds;
}

static double time_list_20_empty(long iterations) { return time_twenty_tasks(iterations, false, 0); }

static double time_plan_20_empty(long iterations) { return time_twenty_tasks(iterations, true, 0); }

static double time_list_20_present(long iterations) { return time_twenty_tasks(iterations, false, 3); }

static double time_plan_20_present(long iterations) { return time_twenty_tasks(iterations, true, 3); }

static const bench_case cases[] = {
    OFFRAMP_ONLY_CASE(region_empty),
    OFFRAMP_ONLY_CASE(task_empty),
    OFFRAMP_ONLY_CASE(region_present),
    OFFRAMP_ONLY_CASE(task_present),
    OFFRAMP_ONLY_CASE(list_20_empty),
    OFFRAMP_ONLY_CASE(plan_20_empty),
    OFFRAMP_ONLY_CASE(list_20_present),
    OFFRAMP_ONLY_CASE(plan_20_present),
};

int main(int argc, char **argv) {
  REQUIRE_DEVICE();
  return RUN_CASES(cases, argc, argv);
}
