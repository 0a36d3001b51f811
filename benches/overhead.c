// Runtime overhead of OpenMP offload, one case per operation that programs repeat. floor.c has each case's floor.
#include "bench.h"
#include <omp.h>
#include <pthread.h>

static double time_launch_empty(long iterations) { return TIME_LOOP(iterations, _Pragma("omp target") {}); }

static double time_launch_scalars(long iterations) {
  long a = 0, b = 0, c = 0;
  double seconds = TIME_LOOP(iterations, _Pragma("omp target map(tofrom: a, b, c)") { a += 1; b += 2; c += 3; });
  CHECK(a == iterations && b == 2 * iterations && c == 3 * iterations);
  return seconds;
}

static double time_launch_present(long iterations) {
  double *a = allocate_ones(64), *b = allocate_ones(64), *c = allocate_ones(64), *d = allocate_ones(64),
         *e = allocate_ones(64), *f = allocate_ones(64), seconds;
#pragma omp target data map(tofrom: a[0:64]) map(to: b[0:64], c[0:64], d[0:64], e[0:64], f[0:64])
  seconds = TIME_LOOP(iterations, _Pragma("omp target") a[0] += b[1] * c[2] * d[3] * e[4] * f[iteration & 63]);
  CHECK(a[0] == iterations + 1);
  free(a), free(b), free(c), free(d), free(e), free(f);
  return seconds;
}

static double time_launch_firstprivate(long iterations) {
  struct { double k[12]; } p = {{1}}, q = {{2}};
  double *sum = allocate_ones(1), seconds;
#pragma omp target data map(tofrom: sum[0:1])
  seconds = TIME_LOOP(iterations, _Pragma("omp target firstprivate(p, q)") *sum += p.k[0] + q.k[0]);
  CHECK(*sum == 1 + 3.0 * iterations);
  free(sum);
  return seconds;
}

static void *run_launch_thread(void *iterations) { time_launch_present(*(long *)iterations); return NULL; }

static double time_launch_2_threads(long iterations) {
  pthread_t other;
  double start_time = get_time();
  pthread_create(&other, NULL, run_launch_thread, &iterations);
  time_launch_present(iterations);
  pthread_join(other, NULL);
  return (get_time() - start_time) / 2;
}

static double time_launch_nowait(long iterations) {
  long count = 0;
  double start_time = get_time();
  for (long i = 0; i < iterations; i++) {
#pragma omp target nowait map(tofrom: count) depend(inout: count)
    count++;
  }
#pragma omp taskwait
  CHECK(count == iterations);
  return get_time() - start_time;
}

static double time_enter_exit_4k(long iterations) {
  double *a = allocate_ones(512);
  double seconds = TIME_LOOP(iterations, {
    _Pragma("omp target enter data map(to: a[0:512])")
    _Pragma("omp target exit data map(from: a[0:512])")
  });
  CHECK(a[511] == 1);
  free(a);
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

static double time_round_trip(long iterations, size_t count) {
  double *a = allocate_ones(count);
  double seconds = TIME_LOOP(iterations, _Pragma("omp target map(tofrom: a[0:count])") a[count - 1] += 1);
  CHECK(a[count - 1] == iterations + 1);
  free(a);
  return seconds;
}
static double time_map_1m(long iterations) { return time_round_trip(iterations, 1 << 17); }
static double time_map_64m(long iterations) { return time_round_trip(iterations, select_size(1 << 23, 1 << 17)); }

static double time_lookup_100k(long iterations) {
  enum { MAPPING_COUNT = 100000 };
  double *elements = allocate_ones(4 * MAPPING_COUNT);
  for (int i = 0; i < MAPPING_COUNT; i++) {
#pragma omp target enter data map(alloc: elements[4 * i:2])
  }
  long hits = 0;
  int device = omp_get_default_device();
  double seconds = TIME_LOOP(iterations, {
    hits += omp_target_is_present(elements + 4 * (iteration * 7919 % MAPPING_COUNT) + 1, device) != 0;
  });
  for (int i = 0; i < MAPPING_COUNT; i++) {
#pragma omp target exit data map(delete: elements[4 * i:2])
  }
  CHECK(hits == iterations);
  free(elements);
  return seconds;
}

typedef struct { int length; double *data; } row;
#pragma omp declare mapper(row r) map(r, r.data[0:r.length])

static double time_mapper_2k_rows(long iterations) {
  const int count = select_size(2000, 20);
  row *rows = malloc(count * sizeof *rows);
  for (int i = 0; i < count; i++) rows[i] = (row){8, allocate_ones(8)};
  double seconds = TIME_LOOP(iterations, _Pragma("omp target map(tofrom: rows[0:count])") rows[count - 1].data[7] += 1);
  CHECK(rows[count - 1].data[7] == iterations + 1);
  for (int i = 0; i < count; i++) free(rows[i].data);
  free(rows);
  return seconds;
}

static double time_update_column(long iterations) {
  static double grid[1024][64];
  double seconds;
#pragma omp target data map(to: grid)
  seconds = TIME_LOOP(iterations, {
    grid[1023][5] = iteration;
    _Pragma("omp target update to(grid[0:1024][5:1])")
    grid[1023][5] = -1;
    _Pragma("omp target update from(grid[0:1024][5:1])")
  });
  CHECK(grid[1023][5] == iterations - 1);
  return seconds;
}

static double time_memcpy_rect(long iterations) {
  int device = omp_get_default_device(), host = omp_get_initial_device();
  size_t dimensions[] = {32, 32, 32}, volume[] = {32, 32, 2}, origin[] = {0, 0, 0};
  double *cube = allocate_ones(32768), *device_block = omp_target_alloc(32768 * sizeof(double), device);
  double seconds = TIME_LOOP(iterations, {
    CHECK(!omp_target_memcpy_rect(device_block, cube, sizeof(double), 3, volume, origin, origin, dimensions,
                                  dimensions, device, host));
  });
  cube[32767 - 30] = 0;
  omp_target_memcpy_rect(cube, device_block, sizeof(double), 3, volume, origin, origin, dimensions, dimensions, host,
                         device);
  CHECK(cube[32767 - 30] == 1);
  omp_target_free(device_block, device), free(cube);
  return seconds;
}

static double time_alloc_free(long iterations) {
  int device = omp_get_default_device();
  return TIME_LOOP(iterations, {
    void *p = omp_target_alloc(64 << (iteration % 12), device);
    CHECK(p);
    omp_target_free(p, device);
  });
}

static const bench_case cases[] = {
    CASE(launch_empty), CASE(launch_scalars), CASE(launch_present), CASE(launch_firstprivate), CASE(launch_2_threads),
    CASE(launch_nowait), CASE(enter_exit_4k), CASE(update_64b), CASE(map_1m), CASE(map_64m), CASE(lookup_100k),
    CASE(mapper_2k_rows), CASE(update_column), CASE(memcpy_rect), CASE(alloc_free)};

int main(int argc, char **argv) {
  REQUIRE_DEVICE();
  return RUN_CASES(cases, argc, argv);
}
