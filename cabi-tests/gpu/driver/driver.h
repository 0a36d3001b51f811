// A common interface to both drivers, and a runtime's setup steps before a launch. The macro HIP selects the driver.
// The environment variable KERNELS names the executable built from kernels.cpp.
#pragma once

#define _GNU_SOURCE
#include "../../sim/offramp_sim.h"
#include "cases.h"
#include <elf.h>
#include <stdint.h>

#ifdef HIP
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define BY_VENDOR(cuda, hip) hip
#else
#include <cuda.h>
#define BY_VENDOR(cuda, hip) cuda
#endif

#define IS_HIP BY_VENDOR(0, 1)
#define ERROR(cuda, hip) BY_VENDOR(CUDA_ERROR_##cuda, hipError##hip)
#define REQUIRE_SUCCESS(call) (CHECK_EQ(call, 0) ? (void)0 : exit(1))
#define DEVICE(pointer) BY_VENDOR((CUdeviceptr)(pointer), (void *)(pointer))

typedef BY_VENDOR(CUstream, hipStream_t) Stream;
typedef BY_VENDOR(CUevent, hipEvent_t) Event;
typedef BY_VENDOR(CUmodule, hipModule_t) Module;
typedef BY_VENDOR(CUfunction, hipFunction_t) Function;

#define query_stream BY_VENDOR(cuStreamQuery, hipStreamQuery)
#define synchronize_stream BY_VENDOR(cuStreamSynchronize, hipStreamSynchronize)
#define destroy_stream BY_VENDOR(cuStreamDestroy, hipStreamDestroy)
#define get_function BY_VENDOR(cuModuleGetFunction, hipModuleGetFunction)
#define load_module BY_VENDOR(cuModuleLoadData, hipModuleLoadData)
#define unload_module BY_VENDOR(cuModuleUnload, hipModuleUnload)
#define free_pinned BY_VENDOR(cuMemFreeHost, hipHostFree)
#define free_device(block) BY_VENDOR(cuMemFree, hipFree)(DEVICE(block))
#define try_allocate(block, size) BY_VENDOR(cuMemAlloc, hipMalloc)((void *)(block), size)
#define enqueue_upload(to, from, size)                                                                                 \
    BY_VENDOR(cuMemcpyHtoDAsync, hipMemcpyHtoDAsync)(DEVICE(to), (void *)(from), size, stream)
#define enqueue_download(to, from, size)                                                                               \
    BY_VENDOR(cuMemcpyDtoHAsync, hipMemcpyDtoHAsync)(to, DEVICE(from), size, stream)

static Stream stream;
static Module module;
static const char *image;
static size_t image_size;

static inline void select_device(int ordinal) {
#ifdef HIP
    REQUIRE_SUCCESS(hipSetDevice(ordinal));
#else
    CUcontext context;
    REQUIRE_SUCCESS(cuInit(0));
    REQUIRE_SUCCESS(cuDevicePrimaryCtxRetain(&context, ordinal));
    REQUIRE_SUCCESS(cuCtxSetCurrent(context));
#endif
}

static inline Stream create_stream(void) {
    Stream created;
    REQUIRE_SUCCESS(BY_VENDOR(cuStreamCreate, hipStreamCreateWithFlags)(&created, 1));
    return created;
}

static inline void initialize_device(void) { select_device(0), stream = create_stream(); }

static inline long *allocate_device_words(size_t count) {
    long *block;
    REQUIRE_SUCCESS(try_allocate(&block, count * sizeof *block));
    return block;
}

static inline long *allocate_pinned_words(size_t count) {
    long *block;
    REQUIRE_SUCCESS(BY_VENDOR(cuMemHostAlloc, hipHostMalloc)((void **)&block, count * sizeof *block, 0));
    return memset(block, 0, count * sizeof *block);
}

static inline void write_synchronously(void *to, const void *from, size_t size) {
    REQUIRE_SUCCESS(enqueue_upload(to, from, size));
    REQUIRE_SUCCESS(synchronize_stream(stream));
}

static inline long read_synchronously(const void *from, size_t size) {
    long value = 0;
    REQUIRE_SUCCESS(enqueue_download(&value, from, size));
    REQUIRE_SUCCESS(synchronize_stream(stream));
    return value;
}

// Copies `rows` rows of 16 bytes to the device.
static inline int enqueue_row_upload(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t rows) {
#ifdef HIP
    return hipMemcpy2DAsync(to, to_pitch, from, from_pitch, 16, rows, hipMemcpyHostToDevice, stream);
#else
    CUDA_MEMCPY3D parameters = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = from, .srcPitch = from_pitch};
    parameters.dstMemoryType = CU_MEMORYTYPE_DEVICE, parameters.dstDevice = DEVICE(to), parameters.dstPitch = to_pitch;
    parameters.WidthInBytes = 16, parameters.Height = parameters.srcHeight = parameters.dstHeight = rows,
    parameters.Depth = 1;
    return cuMemcpy3DAsync(&parameters, stream);
#endif
}

static inline void read_image(void) {
    static _Alignas(8) char file[4 << 20];
    char *end = file + fread(file, 1, sizeof file, fopen(getenv("KERNELS"), "rb"));
    image = memmem(file + 1, end - file - 1, ELFMAG "\2\1\1", 7);
    image_size = end - image;
}

static inline const char *find_in_image(const char *text) { return memmem(image, image_size, text, strlen(text)); }

// A region's kernel is named __omp_offloading_<device>_<inode>_<function>_l<line>.
static inline const char *find_kernel_name(const char *function_part) {
    const char *start = find_in_image(function_part), *line = start + strlen(function_part);
    while (strncmp(start, "__omp_offloading_", strlen("__omp_offloading_")) != 0)
        start--;
    return strndup(start, line + strspn(line, "0123456789") - start);
}

static inline void *get_global(const char *name) {
    void *address;
    size_t size;
    REQUIRE_SUCCESS(BY_VENDOR(cuModuleGetGlobal, hipModuleGetGlobal)((void *)&address, &size, module, name));
    return address;
}

static inline Function get_kernel(const char *name) {
    Function function;
    REQUIRE_SUCCESS(get_function(&function, module, name));
    return function;
}

// The kernel of the region in a function of kernels.cpp.
#define KERNEL(function) get_kernel(find_kernel_name("_" #function "_l"))

static inline int launch_kernel(Stream target_stream, Function kernel, unsigned grid, unsigned block, long *words,
                                size_t size) {
    void *extra[] = {(void *)1, words, (void *)2, &size, BY_VENDOR(CU_LAUNCH_PARAM_END, HIP_LAUNCH_PARAM_END)};
    return BY_VENDOR(cuLaunchKernel, hipModuleLaunchKernel)(kernel, grid, 1, 1, block, 1, 1, 0, target_stream, NULL,
                                                            extra);
}

#define WORDS(...) (long[]){__VA_ARGS__}, sizeof((long[]){__VA_ARGS__})
#define LAUNCH(function, ...) launch_kernel(stream, KERNEL(function), 1, 1, WORDS(__VA_ARGS__))

static inline void run_constructor_kernel(void) {
    REQUIRE_SUCCESS(
        launch_kernel(stream, get_kernel(BY_VENDOR("nvptx$device$init", "amdgcn.device.init")), 1, 1, NULL, 0));
    REQUIRE_SUCCESS(synchronize_stream(stream));
}

static inline void load_image(void) {
    initialize_device();
    read_image();
    REQUIRE_SUCCESS(load_module(&module, image));
}

static inline void write_device_environment(void) {
    write_synchronously(get_global("__omp_rtl_device_environment"), WORDS(1L << 32, 0, 1000000000, 0, 0, 8448));
}

static inline void run_constructors(void) {
    if (IS_HIP)
        return;
    long *list = allocate_device_words(1);
    write_synchronously(list, WORDS(read_synchronously(get_global(find_in_image("__init_array_object_")), 8)));
    write_synchronously(get_global("__init_array_start"), WORDS((long)list));
    write_synchronously(get_global("__init_array_end"), WORDS((long)(list + 1)));
    run_constructor_kernel();
}

static inline void provide_malloc_pool(void) {
    if (IS_HIP)
        write_synchronously(get_global("__omp_rtl_device_memory_pool"), WORDS((long)allocate_device_words(128), 1024));
}

static inline void prepare_launch(void) {
    load_image(), write_device_environment(), provide_malloc_pool(), run_constructors();
}

static inline long *create_launch_environment(long counters, size_t buffer_words) {
    long *environment = allocate_device_words(2);
    write_synchronously(environment, WORDS(counters, (long)allocate_device_words(buffer_words)));
    return environment;
}
