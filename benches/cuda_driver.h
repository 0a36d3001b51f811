// Raw access to the CUDA driver for the gpu_*.c benchmarks, which need only cuda.h to build. They embed
// gpu_kernels.ptx, which is compiled from gpu_kernels.c.
#pragma once

#include "bench.h"
#include <cuda.h>
#include <dlfcn.h>

#define DRIVER_FUNCTIONS(X)                                                                                           \
  X(cuInit) X(cuDeviceGet) X(cuDeviceGetName) X(cuDevicePrimaryCtxRetain) X(cuCtxSetCurrent) X(cuModuleLoadData)      \
  X(cuModuleGetFunction) X(cuStreamCreate) X(cuStreamSynchronize) X(cuStreamQuery) X(cuStreamWriteValue32)            \
  X(cuEventCreate) X(cuEventRecord) X(cuEventSynchronize) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc)                \
  X(cuMemFreeHost) X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync)              \
  X(cuMemcpy2DAsync) X(cuLaunchKernel) X(cuLaunchKernelEx) X(cuStreamBeginCapture) X(cuStreamEndCapture)              \
  X(cuGraphInstantiate) X(cuGraphLaunch) X(cuGraphExecDestroy) X(cuGraphDestroy) X(cuGraphCreate)                     \
  X(cuGraphAddKernelNode) X(cuGraphExecKernelNodeSetParams)

// cuda.h renames many functions to their _v2 forms by macro, so a name is expanded before it is quoted.
#define STRINGIFY(name) #name
#define DECLARE_FUNCTION(name) __typeof__(name) *name;
#define LOAD_FUNCTION(name) driver.name = (__typeof__(name) *)dlsym(driver_library, STRINGIFY(name));
#define CALL(name, ...)                                                                                               \
  (driver.name ? check_status(#name, driver.name(__VA_ARGS__))                                                        \
               : (fprintf(stderr, "the driver does not export %s\n", #name), exit(1)))

enum { SCRATCH_BYTES = 1 << 20, STREAM_COUNT = 8 };

static const char KERNELS_PTX[] = {
#embed <gpu_kernels.ptx>
    , 0};

// A function that the driver lacks is null.
static struct { DRIVER_FUNCTIONS(DECLARE_FUNCTION) } driver;
static CUdevice device;
static CUmodule module;
static CUfunction empty_kernel;
static CUstream streams[STREAM_COUNT];
static CUdeviceptr device_scratch;
static char *pinned_scratch;

static inline void check_status(const char *function, CUresult status) {
  if (status == CUDA_SUCCESS) return;
  fprintf(stderr, "%s failed with CUDA error %d\n", function, (int)status);
  exit(1);
}

static inline CUfunction get_kernel(const char *name) {
  CUfunction kernel;
  CALL(cuModuleGetFunction, &kernel, module, name);
  return kernel;
}

static inline void initialize_device(void) {
  void *driver_library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver_library) fprintf(stderr, "%s\n", dlerror()), exit(1);
  DRIVER_FUNCTIONS(LOAD_FUNCTION)
  CUcontext context;
  CALL(cuInit, 0);
  CALL(cuDeviceGet, &device, 0);
  CALL(cuDevicePrimaryCtxRetain, &context, device);
  CALL(cuCtxSetCurrent, context);
  CALL(cuModuleLoadData, &module, KERNELS_PTX);
  empty_kernel = get_kernel("run_empty");
  for (int i = 0; i < STREAM_COUNT; i++) CALL(cuStreamCreate, &streams[i], CU_STREAM_NON_BLOCKING);
  CALL(cuMemAlloc, &device_scratch, SCRATCH_BYTES);
  CALL(cuMemHostAlloc, (void **)&pinned_scratch, SCRATCH_BYTES, CU_MEMHOSTALLOC_DEVICEMAP);
}

static inline void launch_empty_on_stream(CUstream stream) {
  CALL(cuLaunchKernel, empty_kernel, 1, 1, 1, 128, 1, 1, 0, stream, NULL, NULL);
}

// The rest use the first stream.
static inline void launch_empty(void) { launch_empty_on_stream(streams[0]); }
static inline void synchronize_stream(void) { CALL(cuStreamSynchronize, streams[0]); }

static inline void enqueue_upload(CUdeviceptr destination, const void *source, size_t bytes) {
  CALL(cuMemcpyHtoDAsync, destination, source, bytes, streams[0]);
}

static inline void enqueue_download(void *destination, CUdeviceptr source, size_t bytes) {
  CALL(cuMemcpyDtoHAsync, destination, source, bytes, streams[0]);
}
