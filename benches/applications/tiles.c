// Heat diffusion on a square that is cut into four strips; the size is its side. An iteration is one `nowait` kernel
// for each strip, which depends on the neighboring strips' previous step. The host waits only at the end of a section.
#include "application.h"

enum { TILE_COUNT = 4, MODE = 3 };
static const double DIFFUSIVITY = 0.01;

// The grids have a fixed boundary of one cell.
static int side, pitch, cell_count;
static long step_count;
static double *current, *next, *mode_shape;

static void create_state(int size) {
  side = size, pitch = side + 2, cell_count = pitch * pitch, step_count = 0;
  current = allocate_ones(cell_count), next = allocate_ones(cell_count), mode_shape = allocate_ones(pitch);
  for (int i = 0; i < pitch; i++) mode_shape[i] = sin(MODE * M_PI * i / (side + 1));
  for (int y = 1; y <= side; y++)
    for (int x = 1; x <= side; x++) current[y * pitch + x] += mode_shape[y] * mode_shape[x];
#pragma omp target enter data map(to: current[0:cell_count], next[0:cell_count])
}

// In the dependences, element `tile + 1` of a grid stands for that tile.
static void submit_tile(double *output, const double *input, int tile) {
  int first_row = 1 + tile * side / TILE_COUNT, end_row = 1 + (tile + 1) * side / TILE_COUNT;
#pragma omp target teams distribute parallel for collapse(2) nowait                                                   \
    depend(in: input[tile], input[tile + 1], input[tile + 2]) depend(out: output[tile + 1])
  for (int y = first_row; y < end_row; y++)
    for (int x = 1; x <= side; x++) {
      const double *cell = input + y * pitch + x;
      output[y * pitch + x] = *cell + DIFFUSIVITY * (cell[-1] + cell[1] + cell[-pitch] + cell[pitch] - 4 * *cell);
    }
}

static void run_iterations(long iteration_count) {
  for (long iteration = 0; iteration < iteration_count; iteration++, step_count++) {
    for (int tile = 0; tile < TILE_COUNT; tile++) submit_tile(next, current, tile);
    double *previous = current;
    current = next, next = previous;
  }
#pragma omp taskwait
#pragma omp target update from(current[pitch + 1:1])
}

// The initial perturbation is an eigenmode of the stencil, so it decays by a known factor in each step.
static void verify_and_destroy_state(void) {
#pragma omp target exit data map(from: current[0:cell_count]) map(release: next[0:cell_count])
  double amplitude = pow(1 - 8 * DIFFUSIVITY * pow(sin(MODE * M_PI / (2 * (side + 1))), 2), step_count);
  for (int y = 1; y <= side; y++)
    for (int x = 1; x <= side; x++)
      CHECK_CLOSE(current[y * pitch + x], 1 + amplitude * mode_shape[y] * mode_shape[x], 1e-10);
  free(current), free(next), free(mode_shape);
}

DEFINE_APPLICATION(tiles, 64, 512, 2560, 8);
