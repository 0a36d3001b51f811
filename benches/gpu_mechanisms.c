// Times the alternative driver mechanisms for waiting, small transfers, launch sequences and large transfers, to show
// which ones a runtime should use on this GPU. docs/gpu-kit.md explains the case names.
#include "cuda_driver.h"
#include "gpu_kernels.h"

static CUfunction increment_kernel, flag_kernel, payload_kernel, copy_kernel;
static CUevent blocking_event;
static volatile unsigned *flag;
static unsigned sequence;
static bool is_simulated, has_dependent_launch;

static void initialize_mechanisms(void) {
  initialize_device();
  increment_kernel = get_kernel("increment_word"), flag_kernel = get_kernel("set_flag");
  payload_kernel = get_kernel("store_payload"), copy_kernel = get_kernel("copy_words");
  CALL(cuEventCreate, &blocking_event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
  CALL(cuMemHostAlloc, (void **)&flag, sizeof *flag, CU_MEMHOSTALLOC_DEVICEMAP);
  *flag = sequence;
  char device_name[256];
  CALL(cuDeviceGetName, device_name, sizeof device_name, device);
  is_simulated = strstr(device_name, "(simulated)");
  has_dependent_launch = SM_VERSION >= 90 && driver.cuLaunchKernelEx && !is_simulated;
}

static void launch_kernel(CUfunction kernel, unsigned thread_count, void *parameters) {
  CALL(cuLaunchKernel, kernel, 1, 1, 1, thread_count, 1, 1, 0, streams[0], &parameters, NULL);
}

static void launch_dependent_kernel(CUfunction kernel, unsigned thread_count, void *parameters) {
  CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
  CUlaunchConfig config = {1, 1, 1, thread_count, 1, 1, 0, streams[0], &attribute, 1};
  CALL(cuLaunchKernelEx, &config, kernel, &parameters, NULL);
}

static void launch_increment(long *word) { launch_kernel(increment_kernel, 128, &(kernel_parameters){word}); }

static void launch_flag_kernel(void) {
  launch_kernel(flag_kernel, 1, &(kernel_parameters){.flag = flag, .sequence = ++sequence});
}

static void write_flag_from_stream(void) { CALL(cuStreamWriteValue32, streams[0], (CUdeviceptr)flag, ++sequence, 0); }

static void poll_stream(void) {
  CUresult status;
  do status = driver.cuStreamQuery(streams[0]);
  while (status == CUDA_ERROR_NOT_READY);
  check_status("cuStreamQuery", status);
}

static void poll_flag(void) {
  if (is_simulated) poll_stream(); // The simulated driver runs work only when it is queried.
  while (*flag != sequence) {}
}

static void wait_for_blocking_event(void) {
  CALL(cuEventRecord, blocking_event, streams[0]);
  CALL(cuEventSynchronize, blocking_event);
}

// Times the loop and one wait after it.
#define TIME_QUEUED(iterations, ...)                                                                                  \
  ({                                                                                                                  \
    double loop_seconds = TIME_LOOP(iterations, __VA_ARGS__);                                                         \
    loop_seconds + TIME_LOOP(1, synchronize_stream());                                                                \
  })

#define DEVICE_WORDS ((long *)device_scratch)
#define PINNED_WORDS ((long *)pinned_scratch)

// Transfers of `bytes` between the two scratch buffers. The downloads include the wait.
typedef void transfer_function(size_t bytes);

static unsigned get_copy_thread_count(size_t bytes) { return bytes > 4096 ? 1024 : bytes > 128 ? 256 : 32; }

static void upload_by_engine(size_t bytes) { enqueue_upload(device_scratch, pinned_scratch, bytes); }

static void upload_by_kernel(size_t bytes) {
  kernel_parameters parameters = {DEVICE_WORDS, PINNED_WORDS, .word_count = bytes / sizeof(long)};
  launch_kernel(copy_kernel, get_copy_thread_count(bytes), &parameters);
}

static void upload_by_parameters(size_t bytes) {
  payload_parameters parameters = {DEVICE_WORDS};
  CHECK(bytes == sizeof parameters.words);
  memcpy(parameters.words, pinned_scratch, sizeof parameters.words);
  launch_kernel(payload_kernel, 1, &parameters);
}

static void download_by_engine_query(size_t bytes) {
  enqueue_download(pinned_scratch, device_scratch, bytes), poll_stream();
}

static void download_by_engine_synchronize(size_t bytes) {
  enqueue_download(pinned_scratch, device_scratch, bytes), synchronize_stream();
}

static void download_with_launcher(size_t bytes, __typeof__(launch_kernel) *launcher) {
  kernel_parameters parameters = {PINNED_WORDS, DEVICE_WORDS, flag, bytes / sizeof(long), ++sequence};
  launcher(copy_kernel, get_copy_thread_count(bytes), &parameters), poll_flag();
}

static void download_by_kernel_flag(size_t bytes) { download_with_launcher(bytes, launch_kernel); }
static void download_by_dependent_flag(size_t bytes) { download_with_launcher(bytes, launch_dependent_kernel); }

static double time_region(long iterations, size_t bytes, transfer_function *upload, transfer_function *download) {
  if (download == download_by_dependent_flag && !has_dependent_launch) return UNSUPPORTED;
  *PINNED_WORDS = 0;
  double seconds = TIME_QUEUED(iterations, upload(bytes), launch_increment(DEVICE_WORDS), download(bytes));
  CHECK(*PINNED_WORDS == iterations);
  return seconds;
}

static double time_zero_copy_region(long iterations) {
  *PINNED_WORDS = 0;
  double seconds = TIME_LOOP(iterations, launch_increment(PINNED_WORDS), poll_stream());
  CHECK(*PINNED_WORDS == iterations);
  return seconds;
}

static void launch_sequence(void) {
  for (int i = 0; i < 20; i++) launch_increment(DEVICE_WORDS);
}

static double time_graph(long iterations) {
  if (!driver.cuStreamBeginCapture) return UNSUPPORTED;
  CUgraph graph;
  CUgraphExec executable;
  CALL(cuStreamBeginCapture, streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL);
  launch_sequence();
  CALL(cuStreamEndCapture, streams[0], &graph);
  CALL(cuGraphInstantiate, &executable, graph, 0);
  CALL(cuGraphLaunch, executable, streams[0]), poll_stream(); // The first launch uploads the graph.
  double seconds = TIME_LOOP(iterations, CALL(cuGraphLaunch, executable, streams[0]), poll_stream());
  CALL(cuGraphExecDestroy, executable), CALL(cuGraphDestroy, graph);
  return seconds;
}

// Buffers for the large transfers, allocated by the first case that needs them.
static struct { CUdeviceptr device; void *pinned, *pageable; } large;

static size_t prepare_large_buffers(size_t mebibytes) {
  size_t unit = select_size(1 << 20, 1 << 12), capacity = 256 * unit;
  if (!large.device) {
    CALL(cuMemAlloc, &large.device, capacity);
    CALL(cuMemHostAlloc, &large.pinned, capacity, 0);
    memset(large.pinned, 1, capacity);
    large.pageable = allocate_ones(capacity / sizeof(double));
  }
  return mebibytes * unit;
}

#define TIME_LARGE(mebibytes, ...)                                                                                    \
  ({                                                                                                                  \
    size_t bytes = prepare_large_buffers(mebibytes);                                                                  \
    TIME_LOOP(iterations, __VA_ARGS__);                                                                               \
  })

// Each entry is a case's name and the expression that times `iterations` of it.
#define WAIT_CASES(X)                                                                                                 \
  X(launch_queued, TIME_QUEUED(iterations, launch_empty()))                                                           \
  X(wait_query, TIME_LOOP(iterations, launch_empty(), poll_stream()))                                                 \
  X(wait_synchronize, TIME_LOOP(iterations, launch_empty(), synchronize_stream()))                                    \
  X(wait_blocking_event, TIME_LOOP(iterations, launch_empty(), wait_for_blocking_event()))                            \
  X(wait_write_value_flag, !driver.cuStreamWriteValue32 ? UNSUPPORTED :                                               \
    TIME_QUEUED(iterations, launch_empty(), write_flag_from_stream(), poll_flag()))                                   \
  X(wait_kernel_flag, TIME_QUEUED(iterations, launch_empty(), launch_flag_kernel(), poll_flag()))                     \
  X(wait_dependent_flag, !has_dependent_launch ? UNSUPPORTED :                                                        \
    TIME_QUEUED(iterations, launch_empty(), download_by_dependent_flag(0)))                                           \
  X(wait_own_flag, TIME_QUEUED(iterations, launch_flag_kernel(), poll_flag()))                                        \
  X(launches_20_queued, TIME_LOOP(iterations, launch_sequence(), poll_stream()))                                      \
  X(launches_20_graph, time_graph(iterations))                                                                        \
  X(region_zero_copy_query, time_zero_copy_region(iterations))

#define REGION_CASE(X, bytes, upload, download)                                                                       \
  X(region_##bytes##_##upload##_##download, time_region(iterations, bytes, upload_by_##upload, download_by_##download))

#define SMALL_TRANSFER_CASES(X, bytes)                                                                                \
  REGION_CASE(X, bytes, engine, engine_query)                                                                         \
  REGION_CASE(X, bytes, engine, engine_synchronize)                                                                   \
  REGION_CASE(X, bytes, engine, kernel_flag)                                                                          \
  REGION_CASE(X, bytes, kernel, kernel_flag)                                                                          \
  REGION_CASE(X, bytes, kernel, dependent_flag)                                                                       \
  X(queued_##bytes##_engine, TIME_QUEUED(iterations, upload_by_engine(bytes), launch_increment(DEVICE_WORDS)))        \
  X(queued_##bytes##_kernel, TIME_QUEUED(iterations, upload_by_kernel(bytes), launch_increment(DEVICE_WORDS)))        \
  X(upload_##bytes##_engine_query, TIME_LOOP(iterations, upload_by_engine(bytes), poll_stream()))                     \
  X(download_##bytes##_engine_query, TIME_LOOP(iterations, download_by_engine_query(bytes)))                          \
  X(download_##bytes##_kernel_flag, TIME_QUEUED(iterations, download_by_kernel_flag(bytes)))

#define LARGE_TRANSFER_CASES(X, size)                                                                                 \
  X(upload_##size##m_pinned, TIME_LARGE(size, enqueue_upload(large.device, large.pinned, bytes), poll_stream()))      \
  X(download_##size##m_pinned, TIME_LARGE(size, enqueue_download(large.pinned, large.device, bytes), poll_stream()))  \
  X(upload_##size##m_pageable, TIME_LARGE(size, enqueue_upload(large.device, large.pageable, bytes), poll_stream()))  \
  X(download_##size##m_pageable,                                                                                      \
    TIME_LARGE(size, enqueue_download(large.pageable, large.device, bytes), poll_stream()))                           \
  X(host_memcpy_##size##m, TIME_LARGE(size, memcpy(large.pinned, large.pageable, bytes); __asm__("" ::: "memory")))   \
  X(register_##size##m,                                                                                               \
    TIME_LARGE(size, CALL(cuMemHostRegister, large.pageable, bytes, 0), CALL(cuMemHostUnregister, large.pageable)))   \
  X(allocate_##size##m_device,                                                                                        \
    TIME_LARGE(size, CUdeviceptr block; CALL(cuMemAlloc, &block, bytes), CALL(cuMemFree, block)))                     \
  X(allocate_##size##m_pinned,                                                                                        \
    TIME_LARGE(size, void *block; CALL(cuMemHostAlloc, &block, bytes, 0), CALL(cuMemFreeHost, block)))

#define ALL_CASES(X)                                                                                                  \
  WAIT_CASES(X)                                                                                                       \
  REGION_CASE(X, 128, parameters, kernel_flag)                                                                        \
  SMALL_TRANSFER_CASES(X, 128) SMALL_TRANSFER_CASES(X, 4096) SMALL_TRANSFER_CASES(X, 40000)                           \
  LARGE_TRANSFER_CASES(X, 1) LARGE_TRANSFER_CASES(X, 16) LARGE_TRANSFER_CASES(X, 256)

#define DEFINE_CASE(name, ...) static double time_##name(long iterations) { return __VA_ARGS__; }
#define LIST_CASE(name, ...) CASE(name),

ALL_CASES(DEFINE_CASE)
static const bench_case cases[] = {ALL_CASES(LIST_CASE)};

int main(int argc, char **argv) {
  if (!is_list_request(argc, argv)) initialize_mechanisms();
  return RUN_CASES(cases, argc, argv);
}
