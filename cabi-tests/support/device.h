// Helpers that inspect the default device without changing a reference count.
#pragma once

#include <omp.h>
#include <stdint.h>

// The result of get_device_int for a variable that is not mapped.
enum { ABSENT = -999 };

static inline int is_present(const void *host) { return omp_target_is_present(host, omp_get_default_device()); }

static inline void *get_mapped_ptr(const void *host) { return omp_get_mapped_ptr(host, omp_get_default_device()); }

static inline int copy_to_device(void *device, const void *host, size_t size) {
    return omp_target_memcpy(device, host, size, 0, 0, omp_get_default_device(), omp_get_initial_device());
}

static inline int copy_from_device(void *host, const void *device, size_t size) {
    return omp_target_memcpy(host, device, size, 0, 0, omp_get_initial_device(), omp_get_default_device());
}

// The value of the device's copy of `*host`.
static inline int get_device_int(const int *host) {
    int value = ABSENT;
    if (is_present(host))
        copy_from_device(&value, get_mapped_ptr(host), sizeof value);
    return value;
}

static inline void set_device_int(const int *host, int value) {
    if (is_present(host))
        copy_to_device(get_mapped_ptr(host), &value, sizeof value);
}

// The value of the device's copy of the pointer stored at `host`.
static inline void *get_device_pointer(const void *host) {
    void *value = NULL;
    if (is_present(host))
        copy_from_device(&value, get_mapped_ptr(host), sizeof value);
    return value;
}

static inline void fill_sequence(int *values, int count, int first) {
    for (int i = 0; i < count; i++)
        values[i] = first + i;
}

static inline int is_sequence(const int *values, int count, int first) {
    for (int i = 0; i < count; i++)
        if (values[i] != first + i)
            return 0;
    return 1;
}

#ifdef OMPCC_GPU
enum { IS_CPU_DEVICE = 0 };
#else
enum { IS_CPU_DEVICE = 1 };
#endif

// A simulated GPU runs the x86-64 host build of each kernel, in which OpenMP routines return the host's values.
static inline int is_simulated_gpu(void) {
    int kernel_is_x86 = 0;
#ifdef OMPCC_GPU
#pragma omp target map(tofrom : kernel_is_x86)
    {
#if defined(__NVPTX__) || defined(__AMDGCN__)
        kernel_is_x86 = 0;
#else
        kernel_is_x86 = 1;
#endif
    }
#endif
    return kernel_is_x86;
}
