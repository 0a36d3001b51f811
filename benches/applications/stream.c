// Memory bandwidth; the size is the length of each array. An iteration is copy, scale, add, triad and a dot product.
#include "application.h"

// An iteration multiplies `a` by SCALAR * (2 + SCALAR). That is just below 1, so long runs do not underflow.
static const double SCALAR = 0.41421;

static int length;
static double *arrays[3], expected_a, expected_b, expected_c;

static void create_state(int size) {
  length = size, expected_a = 1;
  for (int i = 0; i < 3; i++) {
    [[maybe_unused]] double *array = arrays[i] = allocate_ones(length);
#pragma omp target enter data map(to: array[0:length])
  }
}

static double run_kernels(double *a, double *b, double *c) {
  double sum = 0;
#pragma omp target teams distribute parallel for
  for (int i = 0; i < length; i++) c[i] = a[i];
#pragma omp target teams distribute parallel for
  for (int i = 0; i < length; i++) b[i] = SCALAR * c[i];
#pragma omp target teams distribute parallel for
  for (int i = 0; i < length; i++) c[i] = a[i] + b[i];
#pragma omp target teams distribute parallel for
  for (int i = 0; i < length; i++) a[i] = b[i] + SCALAR * c[i];
#pragma omp target teams distribute parallel for reduction(+: sum)
  for (int i = 0; i < length; i++) sum += a[i] * b[i];
  return sum;
}

static void run_iterations(long iteration_count) {
  for (long iteration = 0; iteration < iteration_count; iteration++) {
    double dot_product = run_kernels(arrays[0], arrays[1], arrays[2]);
    expected_b = SCALAR * expected_a, expected_c = expected_a + expected_b;
    expected_a = expected_b + SCALAR * expected_c;
    CHECK_CLOSE(dot_product / length, expected_a * expected_b, 1e-8);
  }
}

static void verify_and_destroy_state(void) {
  double *a = arrays[0], *b = arrays[1], *c = arrays[2];
#pragma omp target exit data map(from: c[0:length]) map(release: a[0:length], b[0:length])
  for (int i = 0; i < length; i++) CHECK_CLOSE(c[i], expected_c, 1e-10);
  free(a), free(b), free(c);
}

DEFINE_APPLICATION(stream, 1 << 13, 1 << 18, 1 << 23, 64);
