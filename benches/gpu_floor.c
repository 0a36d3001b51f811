// The cases of gpu.c as the fewest raw CUDA driver calls that move the same bytes, with an empty kernel. Small data
// goes through one pinned buffer into one block that was allocated beforehand.
#include "cuda_driver.h"

static double time_empty(long iterations) { return TIME_LOOP(iterations, launch_empty(), synchronize_stream()); }
static double time_all_present(long iterations) { return time_empty(iterations); }

// The bytes come back into the second half of the pinned buffer where they fit, so that a lost copy shows.
static double time_staged_round_trip(long iterations, size_t bytes_in, size_t bytes_out) {
  double *data = allocate_ones(bytes_in / sizeof(double));
  char *returned = pinned_scratch + (2 * bytes_in <= SCRATCH_BYTES ? SCRATCH_BYTES / 2 : 0);
  double seconds = TIME_LOOP(iterations, {
    data[0] += 1;
    memcpy(pinned_scratch, data, bytes_in);
    enqueue_upload(device_scratch, pinned_scratch, bytes_in);
    launch_empty();
    enqueue_download(returned, device_scratch, bytes_out);
    synchronize_stream();
    memcpy(data, returned, bytes_out);
  });
  CHECK(data[0] == iterations + 1);
  free(data);
  return seconds;
}

static double time_small_maps(long iterations) { return time_staged_round_trip(iterations, 3 * 8 + 96, 3 * 8); }
static double time_reduction_1(long iterations) { return time_staged_round_trip(iterations, 8, 8); }
static double time_reduction_2(long iterations) { return time_staged_round_trip(iterations, 16, 16); }
static double time_temporary_40k(long iterations) { return time_staged_round_trip(iterations, 40000, 40000); }
static double time_temporary_1m(long iterations) { return time_staged_round_trip(iterations, 1 << 20, 1 << 20); }
static double time_pointer_struct(long iterations) {
  return time_staged_round_trip(iterations, 32 + 3 * 512, 32 + 3 * 512);
}

static double time_mapper_rows(long iterations) {
  size_t bytes = select_size(1000, 16) * (16 + 64);
  return time_staged_round_trip(iterations, bytes, bytes);
}

static double time_update_64b(long iterations) {
  double *line = (double *)pinned_scratch;
  double seconds = TIME_LOOP(iterations, {
    line[0] = iteration;
    enqueue_upload(device_scratch, line, 64), synchronize_stream();
    line[0] = -1;
    enqueue_download(line, device_scratch, 64), synchronize_stream();
  });
  CHECK(line[0] == iterations - 1);
  return seconds;
}

// Moves rows that lie packed in the pinned buffer and `pitch` bytes apart on the device.
static void copy_rows(bool to_device, size_t rows, size_t width, size_t pitch) {
  CUDA_MEMCPY2D in = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = pinned_scratch, .srcPitch = width,
                      .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = device_scratch, .dstPitch = pitch,
                      .WidthInBytes = width, .Height = rows};
  CUDA_MEMCPY2D out = {.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = device_scratch, .srcPitch = pitch,
                       .dstMemoryType = CU_MEMORYTYPE_HOST, .dstHost = pinned_scratch, .dstPitch = width,
                       .WidthInBytes = width, .Height = rows};
  CALL(cuMemcpy2DAsync, to_device ? &in : &out, streams[0]);
  synchronize_stream();
}

static double time_strided_update(long iterations) {
  size_t rows = select_size(1024, 16);
  double *column = (double *)pinned_scratch;
  double seconds = TIME_LOOP(iterations, {
    column[rows - 1] = iteration;
    copy_rows(true, rows, 8, 512);
    column[rows - 1] = -1;
    copy_rows(false, rows, 8, 512);
  });
  CHECK(column[rows - 1] == iterations - 1);
  return seconds;
}

static double time_memcpy_rect(long iterations) {
  size_t rows = select_size(1024, 32);
  double *last = (double *)pinned_scratch + 2 * rows - 1;
  double seconds = TIME_LOOP(iterations, *last = iteration, copy_rows(true, rows, 16, 256));
  *last = -1;
  copy_rows(false, rows, 16, 256);
  CHECK(*last == iterations - 1);
  return seconds;
}

// A stream keeps its kernels in order, so a chain needs only one wait at its end.
static double time_nowait_chains(long iterations, int chains) {
  return TIME_LOOP(1, {
    for (long i = 0; i < iterations; i++) launch_empty_on_stream(streams[i % chains]);
    for (int chain = 0; chain < chains; chain++) CALL(cuStreamSynchronize, streams[chain]);
  });
}

static double time_nowait_chain(long iterations) { return time_nowait_chains(iterations, 1); }
static double time_nowait_8_chains(long iterations) { return time_nowait_chains(iterations, STREAM_COUNT); }

static double time_direct_round_trip(long iterations, double *data, size_t bytes) {
  double *last = data + bytes / sizeof(double) - 1;
  CUdeviceptr block;
  CALL(cuMemAlloc, &block, bytes);
  double seconds = TIME_LOOP(iterations, {
    *last = iteration;
    enqueue_upload(block, data, bytes);
    launch_empty();
    enqueue_download(data, block, bytes);
    synchronize_stream();
  });
  *last = -1;
  enqueue_download(last, block + bytes - sizeof *last, sizeof *last), synchronize_stream();
  CHECK(*last == iterations - 1);
  CALL(cuMemFree, block);
  return seconds;
}

static double time_pageable_round_trip(long iterations, size_t bytes) {
  double *data = allocate_ones(bytes / sizeof(double)), seconds = time_direct_round_trip(iterations, data, bytes);
  free(data);
  return seconds;
}

static double time_copy_64m(long iterations) {
  return time_pageable_round_trip(iterations, select_size(64 << 20, 1 << 20));
}
static double time_copy_256m(long iterations) {
  return time_pageable_round_trip(iterations, select_size(256 << 20, 2 << 20));
}
static double time_copy_1g(long iterations) {
  return time_pageable_round_trip(iterations, select_size(1 << 30, 4 << 20));
}

static const bench_case cases[] = {
    CASE(empty), CASE(all_present), CASE(small_maps), CASE(reduction_1), CASE(reduction_2), CASE(temporary_40k),
    CASE(temporary_1m), CASE(pointer_struct), CASE(update_64b), CASE(strided_update), CASE(memcpy_rect),
    CASE(mapper_rows), CASE(nowait_chain), CASE(nowait_8_chains), CASE(copy_64m), CASE(copy_256m), CASE(copy_1g)};

int main(int argc, char **argv) {
  if (!is_list_request(argc, argv)) initialize_device();
  return RUN_CASES(cases, argc, argv);
}
