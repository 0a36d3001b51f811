// The cost of offloading to a real GPU. The kernels do almost no work, so the time is the runtime's and the
// driver's. gpu_floor.c has the same cases as raw driver calls. No kernel prints, as printf does not link for AMD.
#include "bench.h"
#include <omp.h>

static double time_empty(long iterations) { return TIME_LOOP(iterations, _Pragma("omp target"){}); }

static double time_all_present(long iterations) {
  double *a = allocate_ones(64), *b = allocate_ones(64), *c = allocate_ones(64), *d = allocate_ones(64), seconds;
#pragma omp target data map(tofrom: a[0:64]) map(to: b[0:64], c[0:64], d[0:64])
  seconds = TIME_LOOP(iterations, _Pragma("omp target") a[0] += b[1] * c[2] * d[iteration & 63]);
  CHECK(a[0] == iterations + 1);
  free(a), free(b), free(c), free(d);
  return seconds;
}

static double time_small_maps(long iterations) {
  struct { long step[12]; } increments = {{1, 2, 3}};
  long a = 0, b = 0, c = 0;
  double seconds = TIME_LOOP(iterations, {
    _Pragma("omp target map(tofrom: a, b, c) firstprivate(increments)") {
      a += increments.step[0], b += increments.step[1], c += increments.step[2];
    }
  });
  CHECK(a == iterations && b == 2 * iterations && c == 3 * iterations);
  return seconds;
}

enum { REDUCTION_LENGTH = 4096 };

static double time_reduction_1(long iterations) {
  double *a = allocate_ones(REDUCTION_LENGTH), sum = 0, seconds;
#pragma omp target data map(to: a[0:REDUCTION_LENGTH])
  seconds = TIME_LOOP(iterations, {
    _Pragma("omp target teams distribute parallel for reduction(+: sum)")
    for (int i = 0; i < REDUCTION_LENGTH; i++) sum += a[i];
  });
  CHECK(sum == (double)iterations * REDUCTION_LENGTH);
  free(a);
  return seconds;
}

static double time_reduction_2(long iterations) {
  double *a = allocate_ones(REDUCTION_LENGTH), sum = 0, doubled = 0, seconds;
#pragma omp target data map(to: a[0:REDUCTION_LENGTH])
  seconds = TIME_LOOP(iterations, {
    _Pragma("omp target teams distribute parallel for reduction(+: sum, doubled)")
    for (int i = 0; i < REDUCTION_LENGTH; i++) sum += a[i], doubled += 2 * a[i];
  });
  CHECK(sum == (double)iterations * REDUCTION_LENGTH && doubled == 2 * sum);
  free(a);
  return seconds;
}

static double time_round_trip(long iterations, size_t bytes) {
  size_t count = bytes / sizeof(double);
  double *a = allocate_ones(count);
  double seconds = TIME_LOOP(iterations, _Pragma("omp target map(tofrom: a[0:count])") a[count - 1] += a[0]);
  CHECK(a[count / 2] == 1 && a[count - 1] == iterations + 1);
  free(a);
  return seconds;
}

static double time_temporary_40k(long iterations) { return time_round_trip(iterations, 40000); }
static double time_temporary_1m(long iterations) { return time_round_trip(iterations, 1 << 20); }

static double time_pointer_struct(long iterations) {
  struct { int length; double *x, *y, *z; } s = {64, allocate_ones(64), allocate_ones(64), allocate_ones(64)};
  double seconds = TIME_LOOP(iterations, {
    _Pragma("omp target map(tofrom: s, s.x[0:64], s.y[0:64], s.z[0:64])")
    s.z[s.length - 1] += s.x[0] * s.y[1];
  });
  CHECK(s.z[63] == iterations + 1);
  free(s.x), free(s.y), free(s.z);
  return seconds;
}

static double time_update_64b(long iterations) {
  double *a = allocate_ones(512), seconds;
#pragma omp target data map(to: a[0:512])
  seconds = TIME_LOOP(iterations, {
    a[8] = iteration;
    _Pragma("omp target update to(a[8:8])")
    a[8] = -1;
    _Pragma("omp target update from(a[8:8])")
  });
  CHECK(a[8] == iterations - 1);
  free(a);
  return seconds;
}

static double time_strided_update(long iterations) {
  static double grid[1024][64];
  int rows = select_size(1024, 16);
  double seconds;
#pragma omp target data map(to: grid)
  seconds = TIME_LOOP(iterations, {
    grid[rows - 1][5] = iteration;
    _Pragma("omp target update to(grid[0:rows][5:1])")
    grid[rows - 1][5] = -1;
    _Pragma("omp target update from(grid[0:rows][5:1])")
  });
  CHECK(grid[rows - 1][5] == iterations - 1);
  return seconds;
}

static double time_memcpy_rect(long iterations) {
  int device = omp_get_default_device(), host = omp_get_initial_device();
  size_t dimensions[] = {32, 32, 32}, volume[] = {select_size(32, 1), 32, 2}, origin[] = {0, 0, 0};
  size_t last = (volume[0] * 32 - 1) * 32 + 1;
  double *cube = allocate_ones(32768), *device_block = omp_target_alloc(32768 * sizeof(double), device);
  double seconds = TIME_LOOP(iterations, {
    CHECK(!omp_target_memcpy_rect(device_block, cube, sizeof(double), 3, volume, origin, origin, dimensions,
                                  dimensions, device, host));
  });
  cube[last] = 0;
  omp_target_memcpy_rect(cube, device_block, sizeof(double), 3, volume, origin, origin, dimensions, dimensions, host,
                         device);
  CHECK(cube[last] == 1);
  omp_target_free(device_block, device), free(cube);
  return seconds;
}

typedef struct { int length; double *data; } row;
#pragma omp declare mapper(row r) map(r, r.data[0:r.length])

static double time_mapper_rows(long iterations) {
  int count = select_size(1000, 16);
  row *rows = malloc(count * sizeof *rows);
  for (int i = 0; i < count; i++) rows[i] = (row){8, allocate_ones(8)};
  double seconds = TIME_LOOP(iterations, _Pragma("omp target map(tofrom: rows[0:count])") rows[count - 1].data[7] += 1);
  CHECK(rows[count - 1].data[7] == iterations + 1);
  for (int i = 0; i < count; i++) free(rows[i].data);
  free(rows);
  return seconds;
}

// Each region depends on the one before it, or on the eighth before it.
static double time_nowait_chains(long iterations, int chains) {
  double *counts = allocate_ones(chains), total = 0, seconds;
#pragma omp target data map(tofrom: counts[0:chains])
  seconds = TIME_LOOP(1, {
    for (long i = 0; i < iterations; i++) {
      int chain = i % chains;
      _Pragma("omp target nowait depend(inout: counts[chain])") counts[chain] += 1;
    }
    _Pragma("omp taskwait");
  });
  for (int chain = 0; chain < chains; chain++) total += counts[chain];
  CHECK(total == iterations + chains);
  free(counts);
  return seconds;
}

static double time_nowait_chain(long iterations) { return time_nowait_chains(iterations, 1); }
static double time_nowait_8_chains(long iterations) { return time_nowait_chains(iterations, 8); }

static double time_copy_64m(long iterations) { return time_round_trip(iterations, select_size(64 << 20, 1 << 20)); }
static double time_copy_256m(long iterations) { return time_round_trip(iterations, select_size(256 << 20, 2 << 20)); }
static double time_copy_1g(long iterations) { return time_round_trip(iterations, select_size(1 << 30, 4 << 20)); }

static const bench_case cases[] = {
    CASE(empty), CASE(all_present), CASE(small_maps), CASE(reduction_1), CASE(reduction_2), CASE(temporary_40k),
    CASE(temporary_1m), CASE(pointer_struct), CASE(update_64b), CASE(strided_update), CASE(memcpy_rect),
    CASE(mapper_rows), CASE(nowait_chain), CASE(nowait_8_chains), CASE(copy_64m), CASE(copy_256m), CASE(copy_1g)};

int main(int argc, char **argv) {
  if (!is_list_request(argc, argv)) REQUIRE_DEVICE();
  return RUN_CASES(cases, argc, argv);
}
