// The directives and clauses that overhead.c leaves out, small and large. routines.c has the function calls.
#include "bench.h"
#include <omp.h>

static double time_data_present(long iterations) {
  double *a = allocate_ones(64), *b = allocate_ones(64), *c = allocate_ones(64), *d = allocate_ones(64), seconds;
#pragma omp target data map(tofrom: a[0:64], b[0:64], c[0:64], d[0:64])
  seconds = TIME_LOOP(iterations, _Pragma("omp target data map(tofrom: a[0:64], b[0:64], c[0:64], d[0:64])") a[0] = -1);
  CHECK(a[0] == 1);
  free(a), free(b), free(c), free(d);
  return seconds;
}

static double time_map_always(long iterations) {
  double *a = allocate_ones(64), seconds;
#pragma omp target data map(alloc: a[0:64])
  seconds = TIME_LOOP(iterations, _Pragma("omp target map(always, tofrom: a[0:64])") a[63] += 1);
  CHECK(a[63] == iterations + 1);
  free(a);
  return seconds;
}

static double time_map_present_held(long iterations) {
  double *a = allocate_ones(64), seconds;
#pragma omp target data map(ompx_hold, tofrom: a[0:64])
  seconds = TIME_LOOP(iterations, _Pragma("omp target map(present, ompx_hold, tofrom: a[8:8])") a[8] += 1);
  CHECK(a[8] == iterations + 1);
  free(a);
  return seconds;
}

static double time_map_scratch_4m(long iterations) {
  size_t count = select_size(1 << 19, 1 << 10);
  double *scratch = allocate_ones(count), sum = 0;
  double seconds = TIME_LOOP(iterations, {
    _Pragma("omp target map(alloc: scratch[0:count]) map(tofrom: sum)") {
      for (size_t i = 0; i < count; i += 512) scratch[i] = 2;
      sum += scratch[count - 512];
    }
  });
  CHECK(sum == 2.0 * iterations && scratch[0] == 1);
  free(scratch);
  return seconds;
}

static double time_map_16_arrays(long iterations) {
  double a[32] = {0}, b[32] = {1}, c[32] = {1}, d[32] = {1}, e[32] = {1}, f[32] = {1}, g[32] = {1}, h[32] = {1};
  double i[32] = {1}, j[32] = {1}, k[32] = {1}, l[32] = {1}, m[32] = {1}, o[32] = {1}, p[32] = {1}, q[32] = {1};
  double seconds = TIME_LOOP(iterations, {
    _Pragma("omp target")
    *a += *b + *c + *d + *e + *f + *g + *h + *i + *j + *k + *l + *m + *o + *p + *q;
  });
  CHECK(*a == 15.0 * iterations);
  return seconds;
}

static double time_firstprivate_64k(long iterations) {
  static double table[8192] = {[8191] = 1};
  double sum = 0;
  double seconds = TIME_LOOP(iterations, {
    _Pragma("omp target firstprivate(table) map(tofrom: sum)")
    sum += table[8191]++;
  });
  CHECK(sum == iterations);
  return seconds;
}

static double time_use_device_ptr(long iterations) {
  double *a = allocate_ones(64), *device_pointer = NULL, seconds;
#pragma omp target data map(to: a[0:64])
  {
    seconds = TIME_LOOP(iterations, _Pragma("omp target data use_device_ptr(a)") device_pointer = a);
    CHECK(device_pointer != a && device_pointer == omp_get_mapped_ptr(a, omp_get_default_device()));
  }
  free(a);
  return seconds;
}

static double time_use_device_addr(long iterations) {
  double a[64] = {0}, seconds;
#pragma omp target data map(tofrom: a)
  seconds = TIME_LOOP(iterations, {
    _Pragma("omp target data use_device_addr(a)")
    _Pragma("omp target has_device_addr(a)")
    a[1] += 1;
  });
  CHECK(a[1] == iterations);
  return seconds;
}

static double time_is_device_ptr(long iterations) {
  int device = omp_get_default_device();
  long *device_block = omp_target_alloc(sizeof *device_block, device), last = -1;
  double seconds = TIME_LOOP(iterations, _Pragma("omp target is_device_ptr(device_block)") *device_block = iteration);
  omp_target_memcpy(&last, device_block, sizeof last, 0, 0, omp_get_initial_device(), device);
  CHECK(last == iterations - 1);
  omp_target_free(device_block, device);
  return seconds;
}

static double time_devices_in_turn(long iterations) {
  int devices = omp_get_num_devices();
  long count = 0;
  double seconds = TIME_LOOP(iterations, _Pragma("omp target device(iteration % devices) map(tofrom: count)") count++);
  CHECK(count == iterations);
  return seconds;
}

long global_count, linked_counts[64];
#pragma omp declare target enter(global_count) link(linked_counts)

static double time_global_update(long iterations) {
  global_count = 0;
  double seconds = TIME_LOOP(iterations, {
    _Pragma("omp target update to(global_count)")
    _Pragma("omp target")
    global_count++;
    _Pragma("omp target update from(global_count)")
  });
  CHECK(global_count == iterations);
  return seconds;
}

static double time_global_link(long iterations) {
  linked_counts[63] = 0;
  double seconds = TIME_LOOP(iterations, _Pragma("omp target map(tofrom: linked_counts)") linked_counts[63]++);
  CHECK(linked_counts[63] == iterations);
  return seconds;
}

static double time_struct_members(long iterations) {
  struct { double unused[16], scale, gap[16], values[16]; long calls; } s = {.scale = 2};
  double seconds = TIME_LOOP(iterations, {
    _Pragma("omp target map(to: s.scale) map(tofrom: s.values[4:8], s.calls)") {
      s.values[4] += s.scale, s.calls++;
    }
  });
  CHECK(s.values[4] == 2.0 * iterations && s.calls == iterations);
  return seconds;
}

static double time_attach_detach(long iterations) {
  struct { int length; double *data; } s = {64, allocate_ones(64)};
  double *data = s.data, seconds;
#pragma omp target data map(to: s)
  seconds = TIME_LOOP(iterations, {
    _Pragma("omp target enter data map(to: s.data[0:64])")
    _Pragma("omp target")
    s.data[s.length - 1] += 1;
    _Pragma("omp target exit data map(from: s.data[0:64])")
  });
  CHECK(s.data == data && data[63] == iterations + 1);
  free(data);
  return seconds;
}

static double time_teams_reduction(long iterations, size_t count) {
  double *a = allocate_ones(count), sum = 0, maximum = 0, seconds;
#pragma omp target data map(to: a[0:count])
  seconds = TIME_LOOP(iterations, {
    _Pragma("omp target teams distribute parallel for reduction(+: sum) reduction(max: maximum)")
    for (size_t i = 0; i < count; i++) sum += a[i], maximum = a[i] > maximum ? a[i] : maximum;
  });
  CHECK(sum == (double)iterations * count && maximum == 1);
  free(a);
  return seconds;
}
static double time_teams_reduction_64(long iterations) { return time_teams_reduction(iterations, 64); }
static double time_teams_reduction_64k(long iterations) {
  return time_teams_reduction(iterations, select_size(1 << 16, 1 << 10));
}

static double time_update_1m(long iterations) {
  size_t count = select_size(1 << 17, 1 << 10);
  double *a = allocate_ones(count), seconds;
#pragma omp target data map(to: a[0:count])
  seconds = TIME_LOOP(iterations, {
    a[0] = iteration;
    _Pragma("omp target update to(a[0:count])")
    a[0] = -1;
    _Pragma("omp target update from(a[0:count])")
  });
  CHECK(a[0] == iterations - 1);
  free(a);
  return seconds;
}

static double time_update_every_other(long iterations) {
  static double a[4096];
  double seconds;
#pragma omp target data map(to: a)
  seconds = TIME_LOOP(iterations, {
    a[4094] = iteration;
    _Pragma("omp target update to(a[0:2048:2])")
    a[4094] = -1;
    _Pragma("omp target update from(a[0:2048:2])")
  });
  CHECK(a[4094] == iterations - 1);
  return seconds;
}

static double time_data_nowait(long iterations) {
  double *a = allocate_ones(64), start_time = get_time();
  for (long i = 0; i < iterations; i++) {
#pragma omp target enter data nowait map(alloc: a[0:64]) depend(inout: *a)
#pragma omp target update nowait to(a[0:64]) depend(inout: *a)
#pragma omp target nowait map(a[0:64]) depend(inout: *a)
    a[0] += 1;
#pragma omp target exit data nowait map(from: a[0:64]) depend(inout: *a)
  }
#pragma omp taskwait
  double seconds = get_time() - start_time;
  CHECK(a[0] == iterations + 1);
  free(a);
  return seconds;
}

// LLVM's runtime makes no interop object for the CPU device.
static double time_interop(long iterations) {
  omp_interop_t object = omp_interop_none;
  return TIME_LOOP(iterations, {
    _Pragma("omp interop init(targetsync: object)")
    CHECK(object != omp_interop_none);
    _Pragma("omp interop use(object)")
    _Pragma("omp interop destroy(object)")
  });
}

// One operation maps and unmaps one more block beside those that stay live.
static double time_churn_beside_10k(long iterations) {
  long mapping_count = select_size(10000, 100);
  double *elements = allocate_ones(4 * mapping_count);
  for (long i = 0; i < mapping_count; i++) {
#pragma omp target enter data map(alloc: elements[4 * i:2])
  }
  double seconds = TIME_LOOP(iterations, {
    double *gap = elements + 4 * (iteration * 7919 % mapping_count) + 2;
    _Pragma("omp target enter data map(to: gap[0:2])")
    *gap = -1;
    _Pragma("omp target exit data map(from: gap[0:2])")
    CHECK(*gap == 1);
  });
  for (long i = 0; i < mapping_count; i++) {
#pragma omp target exit data map(delete: elements[4 * i:2])
  }
  free(elements);
  return seconds;
}

typedef struct { int length; double *data; } row;
#pragma omp declare mapper(row r) map(r, r.data[0:r.length])

// LLVM's runtime takes time quadratic in `count`: 21 s at 32,000.
static double time_deep_copy(long iterations, int count) {
  row *rows = malloc(count * sizeof *rows);
  for (int i = 0; i < count; i++) rows[i] = (row){8, allocate_ones(8)};
  double seconds = TIME_LOOP(iterations, {
    _Pragma("omp target map(tofrom: rows[0:count])")
    for (int i = 0; i < count; i++) rows[i].data[7] += 1;
  });
  for (int i = 0; i < count; i++) CHECK(rows[i].data[7] == iterations + 1), free(rows[i].data);
  free(rows);
  return seconds;
}
static double time_deep_copy_32(long iterations) { return time_deep_copy(iterations, 32); }
static double time_deep_copy_32k(long iterations) { return time_deep_copy(iterations, select_size(32000, 32)); }
static double time_deep_copy_320k(long iterations) { return time_deep_copy(iterations, select_size(320000, 320)); }

static const bench_case cases[] = {
    CASE(data_present), CASE(map_always), CASE(map_present_held), CASE(map_scratch_4m), CASE(map_16_arrays),
    CASE(firstprivate_64k), CASE(use_device_ptr), CASE(use_device_addr), CASE(is_device_ptr), CASE(devices_in_turn),
    CASE(global_update), CASE(global_link), CASE(struct_members), CASE(attach_detach), CASE(teams_reduction_64),
    CASE(teams_reduction_64k), CASE(update_1m), CASE(update_every_other), CASE(data_nowait), CASE(churn_beside_10k),
    CASE(deep_copy_32), OFFRAMP_ONLY_CASE(interop), OFFRAMP_ONLY_CASE(deep_copy_32k),
    OFFRAMP_ONLY_CASE(deep_copy_320k)};

int main(int argc, char **argv) {
  REQUIRE_DEVICE();
  return RUN_CASES(cases, argc, argv);
}
