// The work of each case in overhead.c with no offload runtime: the calls and copies that any runtime with separate
// device memory must make, into blocks that exist beforehand, with no table to keep. Build with -fopenmp alone.
#include "bench.h"
#include <pthread.h>

// Makes the compiler assume that memory was read and written here, so that it drops no copy.
#define COMPILER_BARRIER(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

// A runtime reaches a kernel through a pointer, which cannot be inlined.
#define LAUNCH(kernel, ...)                                                                                           \
  ({                                                                                                                  \
    __typeof__(kernel) *volatile entry = kernel;                                                                      \
    entry(__VA_ARGS__);                                                                                               \
  })

static inline void copy_bytes(void *to, const void *from, size_t bytes) {
  memcpy(to, from, bytes);
  COMPILER_BARRIER(to);
}

static void run_empty_kernel(void) {}
static void add_one(double *value) { *value += 1; }

static double time_launch_empty(long iterations) { return TIME_LOOP(iterations, LAUNCH(run_empty_kernel)); }

static void increment_scalars(long *a, long *b, long *c) { *a += 1, *b += 2, *c += 3; }

static double time_launch_scalars(long iterations) {
  long host[3] = {0}, device[3];
  double seconds = TIME_LOOP(iterations, {
    for (int i = 0; i < 3; i++) copy_bytes(&device[i], &host[i], sizeof(long));
    LAUNCH(increment_scalars, &device[0], &device[1], &device[2]);
    for (int i = 0; i < 3; i++) copy_bytes(&host[i], &device[i], sizeof(long));
  });
  CHECK(host[0] == iterations && host[1] == 2 * iterations && host[2] == 3 * iterations);
  return seconds;
}

static void add_product(double *a, double *b, double *c, double *d, double *e, double *f, long iteration) {
  a[0] += b[1] * c[2] * d[3] * e[4] * f[iteration & 63];
}

static double time_launch_present(long iterations) {
  double *a = allocate_ones(6 * 64);
  double seconds = TIME_LOOP(iterations, LAUNCH(add_product, a, a + 64, a + 128, a + 192, a + 256, a + 320, iteration));
  CHECK(a[0] == iterations + 1);
  free(a);
  return seconds;
}

typedef struct { double k[12]; } coefficients;

static void add_first_coefficients(double *sum, coefficients *p, coefficients *q) { *sum += p->k[0] + q->k[0]; }

static double time_launch_firstprivate(long iterations) {
  coefficients p = {{1}}, q = {{2}}, private[2];
  double sum = 0;
  double seconds = TIME_LOOP(iterations, {
    copy_bytes(&private[0], &p, sizeof p);
    copy_bytes(&private[1], &q, sizeof q);
    LAUNCH(add_first_coefficients, &sum, &private[0], &private[1]);
  });
  CHECK(sum == 3.0 * iterations);
  return seconds;
}

static void *run_launch_thread(void *iterations) { time_launch_present(*(long *)iterations); return NULL; }

static double time_launch_2_threads(long iterations) {
  pthread_t other;
  return TIME_LOOP(1, {
    pthread_create(&other, NULL, run_launch_thread, &iterations);
    time_launch_present(iterations);
    pthread_join(other, NULL);
  }) / 2;
}

// With no offload target, `target nowait` is the same task on libomp's hidden helper thread, run on the host.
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

// memcpy is many times slower between addresses that are aligned differently, so both blocks start on a page.
static double time_round_trip(long iterations, size_t count) {
  size_t bytes = count * sizeof(double);
  double *host = aligned_alloc(4096, bytes), *device = aligned_alloc(4096, bytes);
  for (size_t i = 0; i < count; i++) host[i] = device[i] = 1;
  double seconds = TIME_LOOP(iterations, {
    copy_bytes(device, host, bytes);
    LAUNCH(add_one, &device[count - 1]);
    copy_bytes(host, device, bytes);
  });
  CHECK(host[count - 1] == iterations + 1);
  free(host), free(device);
  return seconds;
}
static double time_enter_exit_4k(long iterations) { return time_round_trip(iterations, 512); }
static double time_map_1m(long iterations) { return time_round_trip(iterations, 1 << 17); }
static double time_map_64m(long iterations) { return time_round_trip(iterations, select_size(1 << 23, 1 << 17)); }

static double time_update_64b(long iterations) {
  double host[8] = {0}, device[8];
  double seconds = TIME_LOOP(iterations, {
    host[0] = iteration;
    copy_bytes(device, host, sizeof host);
    host[0] = -1;
    copy_bytes(host, device, sizeof host);
  });
  CHECK(host[0] == iterations - 1);
  return seconds;
}

// A perfect index would still read one range for each look-up.
static double time_lookup_100k(long iterations) {
  enum { MAPPING_COUNT = 100000 };
  struct { size_t begin, end; } *ranges = malloc(MAPPING_COUNT * sizeof *ranges);
  for (size_t i = 0; i < MAPPING_COUNT; i++) ranges[i].begin = 32 * i, ranges[i].end = 32 * i + 16;
  COMPILER_BARRIER(ranges);
  long hits = 0;
  double seconds = TIME_LOOP(iterations, {
    size_t address = 32 * (iteration * 7919 % MAPPING_COUNT) + 8;
    hits += ranges[address / 32].begin <= address && address < ranges[address / 32].end;
  });
  CHECK(hits == iterations);
  free(ranges);
  return seconds;
}

typedef struct { int length; double *data; } row;

static void deep_copy_in(row *device_rows, double *device_data, const row *rows, int count) {
  for (int i = 0; i < count; device_data += rows[i++].length) {
    device_rows[i] = (row){rows[i].length, device_data};
    copy_bytes(device_data, rows[i].data, rows[i].length * sizeof(double));
  }
}

static void deep_copy_out(row *rows, const row *device_rows, int count) {
  for (int i = 0; i < count; i++) {
    rows[i].length = device_rows[i].length;
    copy_bytes(rows[i].data, device_rows[i].data, rows[i].length * sizeof(double));
  }
}

static double time_mapper_2k_rows(long iterations) {
  const int count = select_size(2000, 20);
  row *rows = malloc(count * sizeof *rows), *device_rows = malloc(count * sizeof *rows);
  double *device_data = allocate_ones(8 * count);
  for (int i = 0; i < count; i++) rows[i] = (row){8, allocate_ones(8)};
  double seconds = TIME_LOOP(iterations, {
    deep_copy_in(device_rows, device_data, rows, count);
    LAUNCH(add_one, &device_rows[count - 1].data[7]);
    deep_copy_out(rows, device_rows, count);
  });
  CHECK(rows[count - 1].data[7] == iterations + 1);
  for (int i = 0; i < count; i++) free(rows[i].data);
  free(rows), free(device_rows), free(device_data);
  return seconds;
}

static inline void copy_rows(double *to, const double *from, int rows, int width, int pitch) {
  for (int r = 0; r < rows; r++) copy_bytes(to + r * pitch, from + r * pitch, width * sizeof *to);
}

static double time_update_column(long iterations) {
  double *host = allocate_ones(1024 * 64), *device = allocate_ones(1024 * 64), *last = &host[1023 * 64 + 5];
  double seconds = TIME_LOOP(iterations, {
    *last = iteration;
    copy_rows(device + 5, host + 5, 1024, 1, 64);
    *last = -1;
    copy_rows(host + 5, device + 5, 1024, 1, 64);
  });
  CHECK(*last == iterations - 1);
  free(host), free(device);
  return seconds;
}

static double time_memcpy_rect(long iterations) {
  double *cube = allocate_ones(32768), *device_block = allocate_ones(32768);
  cube[32768 - 31] = 2;
  double seconds = TIME_LOOP(iterations, copy_rows(device_block, cube, 32 * 32, 2, 32));
  CHECK(device_block[32768 - 31] == 2);
  free(cube), free(device_block);
  return seconds;
}

static double time_alloc_free(long iterations) {
  return TIME_LOOP(iterations, void *p = malloc(64 << (iteration % 12)); COMPILER_BARRIER(p); CHECK(p); free(p));
}

static const bench_case cases[] = {
    CASE(launch_empty), CASE(launch_scalars), CASE(launch_present), CASE(launch_firstprivate), CASE(launch_2_threads),
    CASE(launch_nowait), CASE(enter_exit_4k), CASE(update_64b), CASE(map_1m), CASE(map_64m), CASE(lookup_100k),
    CASE(mapper_2k_rows), CASE(update_column), CASE(memcpy_rect), CASE(alloc_free)};

int main(int argc, char **argv) { return RUN_CASES(cases, argc, argv); }
