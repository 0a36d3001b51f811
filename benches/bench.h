// What every benchmark program shares: timing, result checks and the command line. Plain C that is also C++.
//
// Usage: PROGRAM [--list | CASE...]. Prints "case nanoseconds-per-iteration" for the cases named, or for all, and
// exits with 1 on a wrong result. With BENCH_QUICK=1 each case runs two iterations at a reduced size. With
// BENCH_TIMEOUT=SECONDS a case that takes longer ends the process with SIGALRM.
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : report_failed_check(__func__, #condition))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// The seconds that `count` runs of the body take. The body may read the loop index, `iteration`.
#define TIME_LOOP(count, ...)                                                                                         \
  ({                                                                                                                  \
    double start_time = get_time();                                                                                   \
    for (long iteration = 0; iteration < (count); iteration++) {                                                      \
      __VA_ARGS__;                                                                                                    \
    }                                                                                                                 \
    get_time() - start_time;                                                                                          \
  })

// A silent host fallback would look like a very fast runtime. The region also initializes the device.
#define REQUIRE_DEVICE()                                                                                              \
  do {                                                                                                                \
    int on_host = 1;                                                                                                  \
    _Pragma("omp target map(from: on_host)") on_host = omp_is_initial_device();                                       \
    CHECK(!on_host);                                                                                                  \
  } while (0)

typedef struct {
  const char *name;
  // Returns the seconds that `iterations` take without the set-up, or UNSUPPORTED.
  double (*time_iterations)(long iterations);
  // LLVM's runtime fails or takes minutes, so the case runs only when it is named.
  bool offramp_only;
} bench_case;

// The driver or the device lacks the feature that the case times.
#define UNSUPPORTED (-1.0)

#define CASE(name) {#name, time_##name, false}
#define OFFRAMP_ONLY_CASE(name) {#name, time_##name, true}
#define RUN_CASES(cases, argc, argv) run_cases(cases, COUNT_OF(cases), argc, argv)

static inline void report_failed_check(const char *function, const char *condition) {
  fprintf(stderr, "%s: wrong result: expected %s\n", function, condition);
  exit(1);
}

static inline double get_time(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

// Returns 0 if `variable` is unset or empty.
static inline long get_integer_setting(const char *variable) {
  const char *text = getenv(variable);
  if (!text) return 0;
  char *end;
  long value = strtol(text, &end, 10);
  if (!*end && value >= 0) return value;
  fprintf(stderr, "%s is '%s'; expected a non-negative integer\n", variable, text);
  exit(2);
}

static inline bool is_quick_mode(void) { return get_integer_setting("BENCH_QUICK"); }

static inline size_t select_size(size_t full_size, size_t quick_size) {
  return is_quick_mode() ? quick_size : full_size;
}

// Listing needs no device.
static inline bool is_list_request(int argc, char **argv) { return argc == 2 && !strcmp(argv[1], "--list"); }

// Writes every element, so that no page fault is timed.
static inline double *allocate_filled(size_t count, double value) {
  double *values = (double *)malloc(count * sizeof *values);
  CHECK(values);
  for (size_t i = 0; i < count; i++) ((volatile double *)values)[i] = value;
  return values;
}

static inline double *allocate_ones(size_t count) { return allocate_filled(count, 1); }

static inline void start_case_timeout(void) { alarm(get_integer_setting("BENCH_TIMEOUT")); }

static inline void print_result(const char *name, double seconds_per_iteration) {
  if (seconds_per_iteration < 0) printf("%s unsupported\n", name);
  else printf("%s %.1f\n", name, seconds_per_iteration * 1e9);
  fflush(stdout);
}

static inline int report_unknown_case(const char *name) {
  fprintf(stderr, "no case is named %s; try --list\n", name);
  return 2;
}

static inline double measure_case(const bench_case *bench) {
  const double min_seconds = 0.02;
  if (is_quick_mode()) return bench->time_iterations(2) / 2;
  for (long iterations = 2;; iterations *= 4) {
    double seconds = bench->time_iterations(iterations);
    if (seconds == UNSUPPORTED) return UNSUPPORTED;
    if (seconds < min_seconds) continue;
    seconds = bench->time_iterations(iterations);
    // A much shorter second run means that the first included a warm-up.
    if (seconds > min_seconds / 4) return seconds / iterations;
  }
}

static inline void run_case(const bench_case *bench) {
  start_case_timeout();
  print_result(bench->name, measure_case(bench));
}

static inline int run_cases(const bench_case *cases, size_t case_count, int argc, char **argv) {
  if (is_list_request(argc, argv)) {
    for (size_t i = 0; i < case_count; i++)
      printf("%s%s\n", cases[i].name, cases[i].offramp_only ? " offramp-only" : "");
    return 0;
  }
  for (size_t i = 0; argc == 1 && i < case_count; i++)
    if (!cases[i].offramp_only) run_case(&cases[i]);
  for (char **name = argv + 1; *name; name++) {
    if (!strcmp(*name, "process_start")) continue; // The caller times a process that runs no case.
    size_t index = 0;
    while (index < case_count && strcmp(*name, cases[index].name)) index++;
    if (index == case_count) return report_unknown_case(*name);
    run_case(&cases[index]);
  }
  return 0;
}
