// A blast wave under the 2-D Euler equations, by finite volumes with Rusanov fluxes on a periodic square; the size is
// its side. An iteration is a time step of twelve kernels, of which one is the reduction that limits the step.
#include "application.h"
#include <omp.h>

// The conserved fields come first. Each axis has a flux for each of them.
enum { DENSITY, MOMENTUM, ENERGY = MOMENTUM + 2, CONSERVED_COUNT };
enum { VELOCITY = CONSERVED_COUNT, PRESSURE = VELOCITY + 2, SOUND_SPEED, FACE_SPEED, FLUX };
enum { FIELD_COUNT = FLUX + 2 * CONSERVED_COUNT };

static const double GAMMA = 1.4, AMBIENT_ENERGY = 2.5, BLAST_ENERGY = 10, DRIFT = 0.1;

// Each field has one layer of ghost cells.
static int side, pitch, cell_count;
static long step_count;
static double *fields[FIELD_COUNT], initial_energy;

static double sum_interior(const double *field) {
  double sum = 0;
  for (int y = 1; y <= side; y++)
    for (int x = 1; x <= side; x++) sum += field[y * pitch + x];
  return sum;
}

static void create_state(int size) {
  side = size, pitch = side + 2, cell_count = pitch * pitch, step_count = 0;
  for (int f = 0; f < FIELD_COUNT; f++)
    fields[f] = allocate_filled(cell_count, f == DENSITY ? 1 : f == ENERGY ? AMBIENT_ENERGY : DRIFT);
  // The blast touches two edges, so it crosses the boundary in the first step.
  for (int y = 1; y <= side / 4; y++)
    for (int x = 1; x <= side / 4; x++) fields[ENERGY][y * pitch + x] = BLAST_ENERGY;
  initial_energy = sum_interior(fields[ENERGY]);
  for (int f = 0; f < FIELD_COUNT; f++) {
    [[maybe_unused]] double *field = fields[f];
#pragma omp target enter data map(to: field[0:cell_count])
  }
}

static int get_stride(int axis) { return axis ? pitch : 1; }

static void fill_ghost_cells(int axis) {
  double *density = fields[DENSITY], *momentum_x = fields[MOMENTUM], *momentum_y = fields[MOMENTUM + 1];
  double *energy = fields[ENERGY];
  int normal = get_stride(axis), tangent = get_stride(1 - axis);
#pragma omp target teams distribute parallel for collapse(2)
  for (int upper = 0; upper < 2; upper++)
    for (int i = 0; i < pitch; i++) {
      int ghost = i * tangent + (upper ? side + 1 : 0) * normal, source = i * tangent + (upper ? 1 : side) * normal;
      density[ghost] = density[source], energy[ghost] = energy[source];
      momentum_x[ghost] = momentum_x[source], momentum_y[ghost] = momentum_y[source];
    }
}

// Returns the time step in units of the cell width.
static double compute_primitives(void) {
  double *density = fields[DENSITY], *momentum_x = fields[MOMENTUM], *momentum_y = fields[MOMENTUM + 1];
  double *energy = fields[ENERGY], *u = fields[VELOCITY], *v = fields[VELOCITY + 1];
  double *pressure = fields[PRESSURE], *sound_speed = fields[SOUND_SPEED], max_speed = 0;
#pragma omp target teams distribute parallel for
  for (int i = 0; i < cell_count; i++) u[i] = momentum_x[i] / density[i], v[i] = momentum_y[i] / density[i];
#pragma omp target teams distribute parallel for
  for (int i = 0; i < cell_count; i++) {
    pressure[i] = (GAMMA - 1) * (energy[i] - 0.5 * density[i] * (u[i] * u[i] + v[i] * v[i]));
    sound_speed[i] = sqrt(GAMMA * pressure[i] / density[i]);
  }
#pragma omp target teams distribute parallel for reduction(max: max_speed)
  for (int i = 0; i < cell_count; i++) {
    double speed = fabs(u[i]) + fabs(v[i]) + 2 * sound_speed[i];
    max_speed = speed > max_speed ? speed : max_speed;
  }
  return 0.7 / max_speed;
}

#pragma omp begin declare target
static inline double compute_face_flux(const double *field, const double *velocity, double speed, int left, int right) {
  return 0.5 * (field[left] * velocity[left] + field[right] * velocity[right] - speed * (field[right] - field[left]));
}
#pragma omp end declare target

// Face i lies between the cells i and i + stride.
static void compute_fluxes(int axis) {
  double *density = fields[DENSITY], *energy = fields[ENERGY], *velocity = fields[VELOCITY + axis];
  double *normal = fields[MOMENTUM + axis], *tangential = fields[MOMENTUM + 1 - axis], *pressure = fields[PRESSURE];
  double *sound_speed = fields[SOUND_SPEED], *face_speed = fields[FACE_SPEED];
  double **fluxes = fields + FLUX + axis * CONSERVED_COUNT, *mass_flux = fluxes[DENSITY], *energy_flux = fluxes[ENERGY];
  double *normal_flux = fluxes[MOMENTUM + axis], *tangential_flux = fluxes[MOMENTUM + 1 - axis];
  int stride = get_stride(axis), face_count = cell_count - stride;
#pragma omp target teams distribute parallel for
  for (int i = 0; i < face_count; i++) {
    double left = fabs(velocity[i]) + sound_speed[i], right = fabs(velocity[i + stride]) + sound_speed[i + stride];
    face_speed[i] = left > right ? left : right;
  }
#pragma omp target teams distribute parallel for
  for (int i = 0; i < face_count; i++) {
    mass_flux[i] = compute_face_flux(density, velocity, face_speed[i], i, i + stride);
    normal_flux[i] = compute_face_flux(normal, velocity, face_speed[i], i, i + stride);
    tangential_flux[i] = compute_face_flux(tangential, velocity, face_speed[i], i, i + stride);
    energy_flux[i] = compute_face_flux(energy, velocity, face_speed[i], i, i + stride);
  }
#pragma omp target teams distribute parallel for
  for (int i = 0; i < face_count; i++) {
    normal_flux[i] += 0.5 * (pressure[i] + pressure[i + stride]);
    energy_flux[i] += compute_face_flux(pressure, velocity, 0, i, i + stride);
  }
}

static void apply_fluxes(double time_step) {
  double *density = fields[DENSITY], *momentum_x = fields[MOMENTUM], *momentum_y = fields[MOMENTUM + 1];
  double *energy = fields[ENERGY], **x_fluxes = fields + FLUX, **y_fluxes = x_fluxes + CONSERVED_COUNT;
  double *f0 = x_fluxes[DENSITY], *f1 = x_fluxes[MOMENTUM], *f2 = x_fluxes[MOMENTUM + 1], *f3 = x_fluxes[ENERGY];
  double *g0 = y_fluxes[DENSITY], *g1 = y_fluxes[MOMENTUM], *g2 = y_fluxes[MOMENTUM + 1], *g3 = y_fluxes[ENERGY];
#pragma omp target teams distribute parallel for collapse(2)
  for (int y = 1; y <= side; y++)
    for (int x = 1; x <= side; x++) {
      int i = y * pitch + x;
      density[i] -= time_step * ((f0[i] - f0[i - 1]) + (g0[i] - g0[i - pitch]));
      momentum_x[i] -= time_step * ((f1[i] - f1[i - 1]) + (g1[i] - g1[i - pitch]));
      momentum_y[i] -= time_step * ((f2[i] - f2[i - 1]) + (g2[i] - g2[i - pitch]));
      energy[i] -= time_step * ((f3[i] - f3[i - 1]) + (g3[i] - g3[i - pitch]));
    }
}

static void run_iterations(long iteration_count) {
  for (long iteration = 0; iteration < iteration_count; iteration++, step_count++) {
    fill_ghost_cells(0), fill_ghost_cells(1);
    double time_step = compute_primitives();
    compute_fluxes(0), compute_fluxes(1);
    apply_fluxes(time_step);
  }
  [[maybe_unused]] double *energy = fields[ENERGY];
#pragma omp target update from(energy[pitch + 1:1])
}

// Repeats the run with the host as the device. That takes too long at the timed sizes.
static void compare_with_host_run(const double *energy) {
  int device = omp_get_default_device();
  long iteration_count = step_count;
  omp_set_default_device(omp_get_initial_device());
  create_state(side);
  run_iterations(iteration_count);
  omp_set_default_device(device);
  for (int i = 0; i < cell_count; i++) CHECK_CLOSE(energy[i], fields[ENERGY][i], 1e-9);
  for (int f = 0; f < FIELD_COUNT; f++) free(fields[f]);
}

// The blast must have spread, conserving mass and energy and staying symmetric about the diagonal.
static void verify_and_destroy_state(void) {
  for (int f = 0; f < FIELD_COUNT; f++) {
    [[maybe_unused]] double *field = fields[f];
#pragma omp target update from(field[0:cell_count]) if(f < CONSERVED_COUNT)
#pragma omp target exit data map(release: field[0:cell_count])
  }
  CHECK(fields[ENERGY][pitch + 1] < 0.95 * BLAST_ENERGY);
  CHECK_CLOSE(sum_interior(fields[DENSITY]) / (side * side), 1, 1e-9);
  CHECK_CLOSE(sum_interior(fields[ENERGY]) / initial_energy, 1, 1e-9);
  for (int y = 1; y <= side; y++)
    for (int x = 1; x <= side; x++)
      CHECK_CLOSE(fields[MOMENTUM][y * pitch + x], fields[MOMENTUM + 1][x * pitch + y], 1e-9);
  double *energy = fields[ENERGY];
  for (int f = 0; f < FIELD_COUNT; f++)
    if (f != ENERGY) free(fields[f]);
  if (is_quick_mode()) compare_with_host_run(energy);
  free(energy);
}

DEFINE_APPLICATION(hydro, 48, 256, 960, 8);
