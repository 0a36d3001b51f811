// The interface between main.c and each application.
#pragma once

#include "../bench.h"
#include <math.h>

enum { SMALL, MEDIUM, LARGE, QUICK, SIZE_COUNT };

typedef struct {
  const char *name;
  // The argument of `create_state` for each size. QUICK replaces the other three under BENCH_QUICK=1.
  int sizes[SIZE_COUNT];
  // Initializes and maps the data.
  void (*create_state)(int size);
  // The timed section. It continues from the previous call, and ends by reading a result from the device.
  void (*run_iterations)(long iteration_count);
  // Checks the results of all iterations, then unmaps and frees the data.
  void (*verify_and_destroy_state)(void);
} application;

#define DEFINE_APPLICATION(name, small, medium, large, quick)                                                         \
  const application name##_application = {                                                                            \
      #name, {small, medium, large, quick}, create_state, run_iterations, verify_and_destroy_state}

#define CHECK_CLOSE(actual, expected, tolerance) check_close(__FILE__, #actual, actual, expected, tolerance)

static inline void check_close(const char *file, const char *name, double actual, double expected, double tolerance) {
  if (fabs(actual - expected) <= tolerance) return;
  fprintf(stderr, "%s: wrong result: %s is %.17g; expected %.17g within %g\n", file, name, actual, expected, tolerance);
  exit(1);
}
