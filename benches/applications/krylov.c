// Conjugate gradients on a seven-point operator in compressed sparse rows; the size is the side of the cubic grid.
// An iteration has six kernels, of which two are reductions that the host waits for.
#include "application.h"

// The solve starts again after this many iterations, before the residual reaches rounding error.
enum { RESTART_INTERVAL = 32 };

// The eigenvalues lie between DIAGONAL - 6 and DIAGONAL + 6.
static const double DIAGONAL = 6.5, CONDITION_NUMBER = 25;

static int row_count, nonzero_count, *row_offsets, *columns, solve_iterations;
static double *values, *right_side, *solution, *residual, *direction, *product, squared_residual;

static void create_state(int side) {
  row_count = side * side * side, nonzero_count = 0, solve_iterations = RESTART_INTERVAL;
  row_offsets = calloc(row_count + 1, sizeof(int)), columns = calloc(7 * row_count, sizeof(int));
  CHECK(row_offsets && columns);
  values = allocate_filled(7 * row_count, -1), right_side = allocate_ones(row_count);
  for (int row = 0; row < row_count; row_offsets[++row] = nonzero_count) {
    right_side[row] += row % 7 * 0.25;
    values[nonzero_count] = DIAGONAL, columns[nonzero_count++] = row;
    for (int stride = 1; stride < row_count; stride *= side) {
      int coordinate = row / stride % side;
      if (coordinate > 0) columns[nonzero_count++] = row - stride;
      if (coordinate < side - 1) columns[nonzero_count++] = row + stride;
    }
  }
  solution = allocate_ones(row_count), residual = allocate_ones(row_count);
  direction = allocate_ones(row_count), product = allocate_ones(row_count);
#pragma omp target enter data map(to: row_offsets[0:row_count + 1], columns[0:nonzero_count], values[0:nonzero_count]) \
    map(to: right_side[0:row_count])                                                                                  \
    map(alloc: solution[0:row_count], residual[0:row_count], direction[0:row_count], product[0:row_count])
}

static void multiply_matrix(double *y, const int *offsets, const int *indices, const double *entries, const double *x) {
#pragma omp target teams distribute parallel for
  for (int row = 0; row < row_count; row++) {
    double sum = 0;
    for (int k = offsets[row]; k < offsets[row + 1]; k++) sum += entries[k] * x[indices[k]];
    y[row] = sum;
  }
}

static double compute_dot_product(const double *x, const double *y) {
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+: sum)
  for (int i = 0; i < row_count; i++) sum += x[i] * y[i];
  return sum;
}

// y = alpha x + beta y
static void combine_vectors(double *y, double alpha, const double *x, double beta) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < row_count; i++) y[i] = alpha * x[i] + beta * y[i];
}

static void restart_solve(double *x, double *r, double *p, const double *b) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < row_count; i++) x[i] = 0, r[i] = p[i] = b[i];
  squared_residual = compute_dot_product(r, r), solve_iterations = 0;
}

static void run_iterations(long iteration_count) {
  for (long iteration = 0; iteration < iteration_count; iteration++, solve_iterations++) {
    if (solve_iterations == RESTART_INTERVAL) restart_solve(solution, residual, direction, right_side);
    multiply_matrix(product, row_offsets, columns, values, direction);
    double previous = squared_residual, step_length = previous / compute_dot_product(direction, product);
    combine_vectors(solution, step_length, direction, 1);
    combine_vectors(residual, -step_length, product, 1);
    squared_residual = compute_dot_product(residual, residual);
    combine_vectors(direction, 1, residual, squared_residual / previous);
  }
#pragma omp target update from(direction[0:1])
}

// The true residual must equal the recurrence's, and obey the method's convergence bound.
static void verify_and_destroy_state(void) {
#pragma omp target exit data map(from: solution[0:row_count])                                                         \
    map(release: row_offsets[0:row_count + 1], columns[0:nonzero_count], values[0:nonzero_count])                     \
    map(release: right_side[0:row_count], residual[0:row_count], direction[0:row_count], product[0:row_count])
  double squared_initial = 0, squared_true = 0;
  for (int row = 0; row < row_count; row++) {
    double difference = right_side[row];
    for (int k = row_offsets[row]; k < row_offsets[row + 1]; k++) difference -= values[k] * solution[columns[k]];
    squared_initial += right_side[row] * right_side[row], squared_true += difference * difference;
  }
  double root = sqrt(CONDITION_NUMBER), relative_residual = sqrt(squared_true / squared_initial);
  CHECK_CLOSE(sqrt(squared_residual / squared_initial), relative_residual, 1e-10);
  CHECK_CLOSE(relative_residual, 0, 2 * root * pow((root - 1) / (root + 1), solve_iterations));
  free(row_offsets), free(columns), free(values), free(right_side);
  free(solution), free(residual), free(direction), free(product);
}

DEFINE_APPLICATION(krylov, 16, 48, 100, 6);
