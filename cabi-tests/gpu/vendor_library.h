// A stand-in for a library such as cuBLAS: it uses device memory on a stream of its own, which the runtime cannot see.
#pragma once

#include "cases.h"
#include "simulator.h"

#define DRIVER_CALL(cuda, hip, parameters, ...)                                                                        \
    CHECK_EQ(((int(*) parameters)(find_symbol(CUDA_LIBRARY, cuda) ?: find_symbol(HIP_LIBRARY, hip)))(__VA_ARGS__), 0)

// Selects the primary context of the first device, as the vendors' runtime libraries do.
static inline void select_vendor_context(void) {
    void *context;
    if (!find_symbol(CUDA_LIBRARY, "cuInit"))
        return;
    DRIVER_CALL("cuDevicePrimaryCtxRetain", "", (void **, int), &context, 0);
    DRIVER_CALL("cuCtxSetCurrent", "", (void *), context);
}

static inline int read_with_vendor_library(const int *device_address) {
    enum { NON_BLOCKING = 1 };
    void *stream;
    int value = -1;
    select_vendor_context();
    DRIVER_CALL("cuStreamCreate", "hipStreamCreateWithFlags", (void **, unsigned), &stream, NON_BLOCKING);
    DRIVER_CALL("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", (void *, const void *, size_t, void *), &value,
                device_address, sizeof value, stream);
    DRIVER_CALL("cuStreamSynchronize", "hipStreamSynchronize", (void *), stream);
    DRIVER_CALL("cuStreamDestroy_v2", "hipStreamDestroy", (void *), stream);
    return value;
}

static inline void *allocate_pinned_with_vendor_library(size_t size) {
    void *block = NULL;
    select_vendor_context();
    DRIVER_CALL("cuMemHostAlloc", "hipHostMalloc", (void **, size_t, unsigned), &block, size, 0);
    return block;
}
