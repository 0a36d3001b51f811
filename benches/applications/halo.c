// Heat diffusion on one rank's square of a periodic domain; the size is its side. An iteration packs four faces, reads
// them with `target update`, swaps them on the host as MPI would, writes them back, unpacks them and runs a stencil.
#include "application.h"

// Opposite faces differ in the lowest bit.
enum { WEST, EAST, SOUTH, NORTH, FACE_COUNT };
static const double DIFFUSIVITY = 0.01;

// The grids have one layer of ghost cells.
static int side, pitch, cell_count;
static long step_count;
static double *current, *next, *mode_shape, *send_buffers[FACE_COUNT], *receive_buffers[FACE_COUNT];

static void create_state(int size) {
  side = size, pitch = side + 2, cell_count = pitch * pitch, step_count = 0;
  current = allocate_ones(cell_count), next = allocate_ones(cell_count), mode_shape = allocate_ones(pitch);
  for (int i = 0; i < pitch; i++) mode_shape[i] = sin(2 * M_PI * i / side + 1);
  for (int y = 1; y <= side; y++)
    for (int x = 1; x <= side; x++) current[y * pitch + x] += mode_shape[y] * mode_shape[x];
#pragma omp target enter data map(to: current[0:cell_count]) map(alloc: next[0:cell_count])
  for (int face = 0; face < FACE_COUNT; face++) {
    send_buffers[face] = allocate_ones(side), receive_buffers[face] = allocate_ones(side);
    [[maybe_unused]] double *send = send_buffers[face], *receive = receive_buffers[face];
#pragma omp target enter data map(alloc: send[0:side], receive[0:side])
  }
}

// The index of the first cell of a face's layer: `depth` is 0 for the ghost cells and 1 for the cells inside them.
static int get_layer_start(int face, int depth) {
  int coordinate = face & 1 ? side + 1 - depth : depth;
  return face < SOUTH ? pitch + coordinate : coordinate * pitch + 1;
}

static void exchange_halos(double *grid) {
  for (int face = 0; face < FACE_COUNT; face++) {
    double *buffer = send_buffers[face];
    int start = get_layer_start(face, 1), stride = face < SOUTH ? pitch : 1;
#pragma omp target teams distribute parallel for
    for (int i = 0; i < side; i++) buffer[i] = grid[start + i * stride];
#pragma omp target update from(buffer[0:side])
  }
  for (int face = 0; face < FACE_COUNT; face++)
    memcpy(receive_buffers[face], send_buffers[face ^ 1], side * sizeof(double));
  for (int face = 0; face < FACE_COUNT; face++) {
    double *buffer = receive_buffers[face];
    int start = get_layer_start(face, 0), stride = face < SOUTH ? pitch : 1;
#pragma omp target update to(buffer[0:side])
#pragma omp target teams distribute parallel for
    for (int i = 0; i < side; i++) grid[start + i * stride] = buffer[i];
  }
}

static void apply_stencil(double *output, const double *input) {
#pragma omp target teams distribute parallel for collapse(2)
  for (int y = 1; y <= side; y++)
    for (int x = 1; x <= side; x++) {
      const double *cell = input + y * pitch + x;
      output[y * pitch + x] = *cell + DIFFUSIVITY * (cell[-1] + cell[1] + cell[-pitch] + cell[pitch] - 4 * *cell);
    }
}

static void run_iterations(long iteration_count) {
  for (long iteration = 0; iteration < iteration_count; iteration++, step_count++) {
    exchange_halos(current);
    apply_stencil(next, current);
    double *previous = current;
    current = next, next = previous;
  }
#pragma omp target update from(current[pitch + 1:1])
}

// The initial perturbation is an eigenmode of the stencil, so it decays by a known factor in each step.
static void verify_and_destroy_state(void) {
#pragma omp target exit data map(from: current[0:cell_count]) map(release: next[0:cell_count])
  double amplitude = pow(1 - 8 * DIFFUSIVITY * pow(sin(M_PI / side), 2), step_count);
  for (int y = 1; y <= side; y++)
    for (int x = 1; x <= side; x++)
      CHECK_CLOSE(current[y * pitch + x], 1 + amplitude * mode_shape[y] * mode_shape[x], 1e-10);
  for (int face = 0; face < FACE_COUNT; face++) {
    double *send = send_buffers[face], *receive = receive_buffers[face];
#pragma omp target exit data map(release: send[0:side], receive[0:side])
    free(send), free(receive);
  }
  free(current), free(next), free(mode_shape);
}

DEFINE_APPLICATION(halo, 64, 512, 2560, 8);
