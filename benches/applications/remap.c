// A host code that calls offloaded library routines with no enclosing data region, so each call maps its arrays; the
// size is their length. An iteration calls a plane rotation, an elementwise product and a sum.
#include "application.h"

static const double ANGLE = 0.01;

static int length;
static long rotation_count;
static double *real_parts, *imaginary_parts, *products;

static double get_magnitude(int index) { return 1 + index % 2; }

static void create_state(int size) {
  length = size, rotation_count = 0;
  real_parts = allocate_ones(length), imaginary_parts = allocate_filled(length, 0), products = allocate_ones(length);
  for (int i = 0; i < length; i++) real_parts[i] = get_magnitude(i);
}

static void rotate_vectors(int count, double *x, double *y, double cosine, double sine) {
#pragma omp target teams distribute parallel for map(tofrom: x[0:count], y[0:count])
  for (int i = 0; i < count; i++) {
    double rotated = cosine * x[i] - sine * y[i];
    y[i] = sine * x[i] + cosine * y[i], x[i] = rotated;
  }
}

static void multiply_elements(int count, const double *x, const double *y, double *result) {
#pragma omp target teams distribute parallel for map(to: x[0:count], y[0:count]) map(from: result[0:count])
  for (int i = 0; i < count; i++) result[i] = x[i] * y[i];
}

static double sum_elements(int count, const double *x) {
  double sum = 0;
#pragma omp target teams distribute parallel for map(to: x[0:count]) reduction(+: sum)
  for (int i = 0; i < count; i++) sum += x[i];
  return sum;
}

static void run_iterations(long iteration_count) {
  for (long iteration = 0; iteration < iteration_count; iteration++) {
    rotate_vectors(length, real_parts, imaginary_parts, cos(ANGLE), sin(ANGLE));
    rotation_count++;
    multiply_elements(length, real_parts, imaginary_parts, products);
    double mean_product = sum_elements(length, products) / length, mean_squared_magnitude = 2.5;
    CHECK_CLOSE(mean_product, mean_squared_magnitude * sin(2 * ANGLE * rotation_count) / 2, 1e-8);
  }
}

static void verify_and_destroy_state(void) {
  double cosine = cos(ANGLE * rotation_count);
  for (int i = 0; i < length; i++) CHECK_CLOSE(real_parts[i], get_magnitude(i) * cosine, 1e-9);
  free(real_parts), free(imaginary_parts), free(products);
}

DEFINE_APPLICATION(remap, 1 << 11, 1 << 16, 1 << 21, 64);
