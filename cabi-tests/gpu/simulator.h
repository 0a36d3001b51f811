// Resolves symbols in the simulated driver that the runtime has loaded, if any.
#pragma once

#include "../sim/offramp_sim.h"
#include <dlfcn.h>
#include <omp.h>
#include <stddef.h>

#define CUDA_LIBRARY "libcuda.so.1"
#define HIP_LIBRARY "libamdhip64.so.6"

static inline void *find_symbol(const char *library, const char *name) {
    omp_get_num_devices(); // makes the runtime open its drivers
    void *handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
    return handle ? dlsym(handle, name) : NULL;
}

static inline void *find_driver_symbol(const char *name) {
    return find_symbol(CUDA_LIBRARY, name) ?: find_symbol(HIP_LIBRARY, name);
}

// SIM(count_calls)(NULL) is offramp_sim_count_calls(NULL).
#define SIM(name) ((__typeof__(offramp_sim_##name) *)find_driver_symbol("offramp_sim_" #name))

static inline int is_simulated(void) { return SIM(count_calls) != NULL; }

// Excludes the HIP calls that only read or write a thread-local variable.
static inline long count_driver_calls(void) {
    return SIM(count_calls)(NULL) - SIM(count_calls)("hipGetDevice") - SIM(count_calls)("hipSetDevice");
}

static inline long count_launches(void) {
    return SIM(count_calls)("cuLaunchKernel") + SIM(count_calls)("hipModuleLaunchKernel");
}

// The calls that wait for a stream or an event, or ask whether it is complete.
static inline long count_waits(void) {
    const char *names[] = {"cuStreamQuery",  "cuStreamSynchronize",  "cuEventQuery",  "cuEventSynchronize",
                           "hipStreamQuery", "hipStreamSynchronize", "hipEventQuery", "hipEventSynchronize"};
    long count = 0;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        count += SIM(count_calls)(names[i]);
    return count;
}

static inline long count_device_allocations(void) {
    return SIM(count_calls)("cuMemAlloc_v2") + SIM(count_calls)("hipMalloc");
}
