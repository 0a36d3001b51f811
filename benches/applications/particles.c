// Four species of particles in a harmonic well, each a struct with pointer members; the size is the particle count of
// the smallest. An iteration is a leapfrog step of each species, which reduces its kinetic and potential energy.
#include "application.h"

enum { SPECIES_COUNT = 4 };
#define TIME_STEP 0.01

typedef struct {
  int count;
  double *positions, *velocities;
} species;

static species all_species[SPECIES_COUNT];
// Every particle follows this trajectory, scaled by its amplitude.
static double reference_position, reference_velocity;

static double get_amplitude(int index) { return 1 + index % 2; }

static void create_state(int size) {
  reference_position = 1, reference_velocity = 0;
  for (species *s = all_species; s < all_species + SPECIES_COUNT; s++) {
    int count = size << (s - all_species);
    *s = (species){count, allocate_ones(count), allocate_filled(count, 0)};
    for (int i = 0; i < count; i++) s->positions[i] = get_amplitude(i);
#pragma omp target enter data map(to: s[0:1], s->positions[0:count], s->velocities[0:count])
  }
}

#pragma omp begin declare target
static inline void advance_particle(double *position, double *velocity) {
  double midpoint = *position + TIME_STEP / 2 * *velocity;
  *velocity -= TIME_STEP * midpoint;
  *position = midpoint + TIME_STEP / 2 * *velocity;
}
#pragma omp end declare target

static void advance_species(species *s) {
  double kinetic = 0, potential = 0, mean_squared_amplitude = 2.5;
  int count = s->count;
#pragma omp target teams distribute parallel for reduction(+: kinetic, potential)                                     \
    map(s->positions[0:count], s->velocities[0:count])
  for (int i = 0; i < count; i++) {
    advance_particle(&s->positions[i], &s->velocities[i]);
    kinetic += s->velocities[i] * s->velocities[i] / 2, potential += s->positions[i] * s->positions[i] / 2;
  }
  CHECK_CLOSE(kinetic / count, mean_squared_amplitude * reference_velocity * reference_velocity / 2, 1e-8);
  CHECK_CLOSE(potential / count, mean_squared_amplitude * reference_position * reference_position / 2, 1e-8);
}

static void run_iterations(long iteration_count) {
  for (long iteration = 0; iteration < iteration_count; iteration++) {
    advance_particle(&reference_position, &reference_velocity);
    for (species *s = all_species; s < all_species + SPECIES_COUNT; s++) advance_species(s);
  }
}

static void verify_and_destroy_state(void) {
  for (species *s = all_species; s < all_species + SPECIES_COUNT; s++) {
    double *positions = s->positions, *velocities = s->velocities;
#pragma omp target exit data map(from: positions[0:s->count]) map(release: velocities[0:s->count])
#pragma omp target exit data map(release: s[0:1])
    for (int i = 0; i < s->count; i++) CHECK_CLOSE(positions[i], get_amplitude(i) * reference_position, 1e-10);
    free(positions), free(velocities);
  }
}

DEFINE_APPLICATION(particles, 1 << 9, 1 << 14, 1 << 19, 8);
