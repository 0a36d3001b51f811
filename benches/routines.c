// The functions that programs call by name, small and large: the omp_target_* routines, LLVM's allocators and the
// legacy entry points. features.c has the directives.
#include "bench.h"
#include <omp.h>
#include <stdint.h>

// No header declares these.
void *llvm_omp_target_alloc_device(size_t bytes, int device);
void *llvm_omp_target_alloc_shared(size_t bytes, int device);
void llvm_omp_target_free_device(void *block, int device);
void llvm_omp_target_free_shared(void *block, int device);
void *llvm_omp_target_lock_mem(void *block, size_t bytes, int device);
void llvm_omp_target_unlock_mem(void *block, int device);
typedef void data_entry(int64_t device, int32_t count, void **bases, void **begins, int64_t *sizes, int64_t *types);
data_entry __tgt_target_data_begin, __tgt_target_data_update, __tgt_target_data_end;
int __tgt_target(int64_t device, void *key, int32_t count, void **bases, void **begins, int64_t *sizes, int64_t *types);

static int device, host;

// An array of ones on the host, and a device block of the same size.
typedef struct { double *local; void *device_block; size_t count, bytes; } buffers;

static buffers allocate_buffers(size_t bytes) {
  buffers b = {allocate_ones(bytes / sizeof(double)), omp_target_alloc(bytes, device), bytes / sizeof(double), bytes};
  CHECK(b.device_block && omp_target_memset(b.device_block, 0x7f, bytes, device));
  return b;
}

// Frees both sides and returns the device block's last element.
static double free_buffers(buffers b) {
  double last = -1;
  omp_target_memcpy(&last, b.device_block, sizeof last, 0, b.bytes - sizeof last, host, device);
  omp_target_free(b.device_block, device), free(b.local);
  return last;
}

static double time_memcpy_in_and_out(long iterations, size_t bytes) {
  buffers b = allocate_buffers(bytes);
  double seconds = TIME_LOOP(iterations, {
    CHECK(!omp_target_memcpy(b.device_block, b.local, bytes, 0, 0, device, host));
    b.local[0] = -1;
    CHECK(!omp_target_memcpy(b.local, b.device_block, bytes, 0, 0, host, device) && b.local[0] == 1);
  });
  CHECK(free_buffers(b) == 1);
  return seconds;
}
static double time_memcpy_64b(long iterations) { return time_memcpy_in_and_out(iterations, 64); }
static double time_memcpy_16m(long iterations) {
  return time_memcpy_in_and_out(iterations, select_size(16 << 20, 1 << 16));
}

static double time_memcpy_peer_4k(long iterations) {
  int peer = (device + 1) % omp_get_num_devices();
  buffers b = allocate_buffers(4096);
  void *source = omp_target_alloc(b.bytes, peer);
  omp_target_memcpy(source, b.local, b.bytes, 0, 0, peer, host);
  double seconds = TIME_LOOP(iterations, {
    CHECK(!omp_target_memcpy(b.device_block, source, b.bytes, 0, 0, device, peer));
  });
  CHECK(free_buffers(b) == 1);
  omp_target_free(source, peer);
  return seconds;
}

static double time_memcpy_async_4k(long iterations) {
  buffers b = allocate_buffers(4096);
  double seconds = TIME_LOOP(iterations, {
    CHECK(!omp_target_memcpy_async(b.device_block, b.local, b.bytes, 0, 0, device, host, 0, NULL));
    _Pragma("omp taskwait")
  });
  CHECK(free_buffers(b) == 1);
  return seconds;
}

// Both rectangles are the right half of a 256 by 256 matrix.
static const size_t matrix[] = {256, 256}, half[] = {256, 128}, right[] = {0, 128};

static double time_memcpy_rect_wide(long iterations) {
  buffers b = allocate_buffers(256 * 256 * sizeof(double));
  double seconds = TIME_LOOP(iterations, {
    CHECK(!omp_target_memcpy_rect(b.device_block, b.local, sizeof(double), 2, half, right, right, matrix, matrix,
                                  device, host));
  });
  CHECK(free_buffers(b) == 1);
  return seconds;
}

static double time_memcpy_rect_async(long iterations) {
  buffers b = allocate_buffers(256 * 256 * sizeof(double));
  double seconds = TIME_LOOP(iterations, {
    CHECK(!omp_target_memcpy_rect_async(b.device_block, b.local, sizeof(double), 2, half, right, right, matrix, matrix,
                                        device, host, 0, NULL));
    _Pragma("omp taskwait")
  });
  CHECK(free_buffers(b) == 1);
  return seconds;
}

static double time_memset_zero(long iterations, size_t bytes) {
  buffers b = allocate_buffers(bytes);
  double seconds = TIME_LOOP(iterations, CHECK(omp_target_memset(b.device_block, 0, bytes, device)));
  CHECK(free_buffers(b) == 0);
  return seconds;
}
static double time_memset_64b(long iterations) { return time_memset_zero(iterations, 64); }
static double time_memset_16m(long iterations) { return time_memset_zero(iterations, select_size(16 << 20, 1 << 16)); }

static double time_memset_async_4k(long iterations) {
  buffers b = allocate_buffers(4096);
  double seconds = TIME_LOOP(iterations, {
    omp_target_memset_async(b.device_block, 0, b.bytes, device, 0, NULL);
    _Pragma("omp taskwait")
  });
  CHECK(free_buffers(b) == 0);
  return seconds;
}

static double time_associate(long iterations) {
  buffers b = allocate_buffers(4096);
  double seconds = TIME_LOOP(iterations, {
    CHECK(!omp_target_associate_ptr(b.local, b.device_block, b.bytes, 0, device));
    CHECK(!omp_target_disassociate_ptr(b.local, device));
  });
  free_buffers(b);
  return seconds;
}

static double time_get_mapped_ptr(long iterations) {
  double a[64], seconds;
#pragma omp target data map(alloc: a)
  {
    double *mapped = omp_get_mapped_ptr(a, device);
    seconds = TIME_LOOP(iterations, CHECK(omp_get_mapped_ptr(&a[iteration & 63], device) == &mapped[iteration & 63]));
  }
  return seconds;
}

static double time_is_present_miss(long iterations) {
  double a[64];
  return TIME_LOOP(iterations, CHECK(!omp_target_is_present(&a[iteration & 63], device)));
}

static double time_is_accessible(long iterations) {
  double a[64];
  int first_result = omp_target_is_accessible(a, sizeof a, device);
  return TIME_LOOP(iterations, CHECK(omp_target_is_accessible(a, sizeof a, device) == first_result));
}

static double time_num_devices(long iterations) { return TIME_LOOP(iterations, CHECK(omp_get_num_devices() == host)); }

static double time_device_uid(long iterations) {
  return TIME_LOOP(iterations, CHECK(omp_get_device_from_uid(omp_get_uid_from_device(device)) == device));
}

// Writes to every page, since a fresh block costs little until it is used.
static double time_alloc_touch_16m(long iterations) {
  size_t bytes = select_size(16 << 20, 1 << 16);
  return TIME_LOOP(iterations, {
    char *block = omp_target_alloc(bytes, device);
    CHECK(block);
    _Pragma("omp target is_device_ptr(block)") for (size_t i = 0; i < bytes; i += 4096) block[i] = 1;
    omp_target_free(block, device);
  });
}

static double time_alloc_device(long iterations) {
  return TIME_LOOP(iterations, {
    void *p = llvm_omp_target_alloc_device(256, device);
    CHECK(p);
    llvm_omp_target_free_device(p, device);
  });
}

static double time_alloc_shared(long iterations) {
  return TIME_LOOP(iterations, {
    void *p = llvm_omp_target_alloc_shared(256, device);
    CHECK(p);
    llvm_omp_target_free_shared(p, device);
  });
}

static double time_omp_alloc_host(long iterations) {
  omp_allocator_handle_t pinned = llvm_omp_target_host_mem_alloc;
  return TIME_LOOP(iterations, void *p = omp_alloc(256, pinned); CHECK(p); omp_free(p, pinned));
}

static double time_lock_unlock(long iterations) {
  double a[512];
  return TIME_LOOP(iterations, {
    CHECK(llvm_omp_target_lock_mem(a, sizeof a, device));
    llvm_omp_target_unlock_mem(a, device);
  });
}

static double time_legacy_data(long iterations) {
  double a[64] = {0};
  void *begin = a;
  int64_t bytes = sizeof a, alloc = 0, to = 1, from = 2;
  double seconds = TIME_LOOP(iterations, {
    __tgt_target_data_begin(device, 1, &begin, &begin, &bytes, &alloc);
    a[63] = iteration;
    __tgt_target_data_update(device, 1, &begin, &begin, &bytes, &to);
    a[63] = -1;
    __tgt_target_data_end(device, 1, &begin, &begin, &bytes, &from);
  });
  CHECK(a[63] == iterations - 1);
  return seconds;
}

long launches;
#pragma omp declare target enter(launches)

static void count_launch(void) {
#pragma omp target
  launches++;
}

// A kernel's key has no name in C, so it comes from the compiler's table of entries (as laid out from clang 21 on).
static void *find_kernel_key(const char *function) {
  typedef struct { uint64_t header[2]; void *key; const char *name; uint64_t rest[3]; } entry;
  extern const entry __start_llvm_offload_entries[], __stop_llvm_offload_entries[];
  const entry *e = __start_llvm_offload_entries;
  while (e < __stop_llvm_offload_entries && !strstr(e->name, function)) e++;
  CHECK(e < __stop_llvm_offload_entries);
  return e->key;
}

static double time_legacy_launch(long iterations) {
  void *key = find_kernel_key("count_launch");
  launches = 0;
#pragma omp target update to(launches)
  count_launch();
  double seconds = TIME_LOOP(iterations, CHECK(!__tgt_target(device, key, 0, NULL, NULL, NULL, NULL)));
#pragma omp target update from(launches)
  CHECK(launches == iterations + 1);
  return seconds;
}

static const bench_case cases[] = {
    CASE(memcpy_64b), CASE(memcpy_16m), CASE(memcpy_peer_4k), CASE(memcpy_async_4k), CASE(memcpy_rect_wide),
    CASE(memcpy_rect_async), CASE(memset_64b), CASE(memset_16m), CASE(memset_async_4k), CASE(associate),
    CASE(get_mapped_ptr), CASE(is_present_miss), CASE(is_accessible), CASE(num_devices), CASE(device_uid),
    CASE(alloc_touch_16m), CASE(alloc_device), CASE(alloc_shared), CASE(omp_alloc_host), CASE(lock_unlock),
    CASE(legacy_data), CASE(legacy_launch)};

int main(int argc, char **argv) {
  REQUIRE_DEVICE();
  device = omp_get_default_device(), host = omp_get_initial_device();
  return RUN_CASES(cases, argc, argv);
}
