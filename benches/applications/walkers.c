// Monte Carlo walkers, one for each of eight host threads, that evaluate orbitals from a shared spline table; the size
// is the number of orbitals. In an iteration each walker makes one move: a region with two small `always` maps.
#include "application.h"

enum { WALKER_COUNT = 8, KNOT_COUNT = 64, SUPPORT = 16 };

typedef struct {
  unsigned seed;
  int first_knot;
  double *weights, *orbitals;
} walker;

static int orbital_count;
static double *coefficients;
static walker walkers[WALKER_COUNT];

static void create_state(int size) {
  orbital_count = size;
  coefficients = allocate_ones(KNOT_COUNT * orbital_count);
  for (int i = 0; i < KNOT_COUNT * orbital_count; i++) coefficients[i] += i % 101 * 0.01;
#pragma omp target enter data map(to: coefficients[0:KNOT_COUNT * orbital_count])
  for (int w = 0; w < WALKER_COUNT; w++) {
    double *weights = allocate_ones(SUPPORT), *orbitals = allocate_ones(orbital_count);
    walkers[w] = (walker){.seed = w + 1, .weights = weights, .orbitals = orbitals};
#pragma omp target enter data map(alloc: weights[0:SUPPORT], orbitals[0:orbital_count])
  }
}

static void verify_orbital(const walker *state, int orbital) {
  double expected = 0;
  for (int k = 0; k < SUPPORT; k++)
    expected += state->weights[k] * coefficients[(state->first_knot + k) * orbital_count + orbital];
  CHECK_CLOSE(state->orbitals[orbital], expected, 1e-12);
}

static void move_walker(walker *state) {
  double *weights = state->weights, *orbitals = state->orbitals;
  double position = rand_r(&state->seed) / (RAND_MAX + 1.0) * (KNOT_COUNT - SUPPORT);
  int first_knot = state->first_knot = position;
  for (int k = 0; k < SUPPORT; k++) {
    double distance = first_knot + k - position - SUPPORT / 2;
    weights[k] = 1 / (1 + distance * distance);
  }
  const double *table = coefficients;
#pragma omp target teams distribute parallel for map(always, to: weights[0:SUPPORT])                                  \
    map(always, from: orbitals[0:orbital_count])
  for (int orbital = 0; orbital < orbital_count; orbital++) {
    double sum = 0;
    for (int k = 0; k < SUPPORT; k++) sum += weights[k] * table[(first_knot + k) * orbital_count + orbital];
    orbitals[orbital] = sum;
  }
  verify_orbital(state, rand_r(&state->seed) % orbital_count);
}

static void run_iterations(long iteration_count) {
#pragma omp parallel for num_threads(WALKER_COUNT)
  for (int w = 0; w < WALKER_COUNT; w++) {
    walker state = walkers[w];
    for (long iteration = 0; iteration < iteration_count; iteration++) move_walker(&state);
    walkers[w] = state;
  }
}

static void verify_and_destroy_state(void) {
  for (int w = 0; w < WALKER_COUNT; w++) {
    for (int orbital = 0; orbital < orbital_count; orbital++) verify_orbital(&walkers[w], orbital);
    double *weights = walkers[w].weights, *orbitals = walkers[w].orbitals;
#pragma omp target exit data map(release: weights[0:SUPPORT], orbitals[0:orbital_count])
    free(weights), free(orbitals);
  }
#pragma omp target exit data map(release: coefficients[0:KNOT_COUNT * orbital_count])
  free(coefficients);
}

DEFINE_APPLICATION(walkers, 128, 2048, 32768, 16);
