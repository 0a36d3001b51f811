// A standing electromagnetic wave in a square cavity, on a Yee grid; the size is its side. An iteration is a time step
// of three kernels on present data with no transfer, so a timed section is one long chain of short kernels.
#include "application.h"

enum { MODE = 3 };
static const double COURANT = 0.5;

static int side, pitch, node_count;
static long step_count;
static double *electric, *magnetic_x, *magnetic_y, *mode_shape;

static void create_state(int size) {
  side = size, pitch = side + 1, node_count = pitch * pitch, step_count = 0;
  electric = allocate_ones(node_count), mode_shape = allocate_filled(pitch, 0);
  magnetic_x = allocate_filled(node_count, 0), magnetic_y = allocate_filled(node_count, 0);
  for (int i = 1; i < side; i++) mode_shape[i] = sin(MODE * M_PI * i / side);
  for (int y = 0; y < pitch; y++)
    for (int x = 0; x < pitch; x++) electric[y * pitch + x] = mode_shape[y] * mode_shape[x];
#pragma omp target enter data map(to: electric[0:node_count], magnetic_x[0:node_count], magnetic_y[0:node_count])
}

static void advance_fields(double *ez, double *hx, double *hy) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < node_count - pitch; i++) hx[i] -= COURANT * (ez[i + pitch] - ez[i]);
#pragma omp target teams distribute parallel for
  for (int i = 0; i < node_count - 1; i++) hy[i] += COURANT * (ez[i + 1] - ez[i]);
#pragma omp target teams distribute parallel for collapse(2)
  for (int y = 1; y < side; y++)
    for (int x = 1; x < side; x++) {
      int i = y * pitch + x;
      ez[i] += COURANT * (hy[i] - hy[i - 1] - hx[i] + hx[i - pitch]);
    }
}

static void run_iterations(long iteration_count) {
  for (long iteration = 0; iteration < iteration_count; iteration++) advance_fields(electric, magnetic_x, magnetic_y);
  step_count += iteration_count;
#pragma omp target update from(electric[pitch + 1:1])
}

// The initial field is an eigenmode of the discrete scheme, so its amplitude has a closed form.
static void verify_and_destroy_state(void) {
#pragma omp target exit data map(from: electric[0:node_count])                                                        \
    map(release: magnetic_x[0:node_count], magnetic_y[0:node_count])
  double frequency = 2 * asin(M_SQRT2 * COURANT * sin(MODE * M_PI / (2 * side)));
  double amplitude = cos(frequency * (step_count + 0.5)) / cos(frequency / 2);
  for (int y = 0; y < pitch; y++)
    for (int x = 0; x < pitch; x++)
      CHECK_CLOSE(electric[y * pitch + x], amplitude * mode_shape[y] * mode_shape[x], 1e-9);
  free(electric), free(magnetic_x), free(magnetic_y), free(mode_shape);
}

DEFINE_APPLICATION(fdtd, 64, 384, 2048, 8);
