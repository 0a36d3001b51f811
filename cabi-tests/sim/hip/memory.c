// HIP's allocations and copies.
#include "driver.h"
#include <sys/mman.h>

// Unlike CUDA, HIP returns a null pointer for a size of 0.
static Status allocate_memory(MemoryKind kind, size_t size, unsigned flags, void **address) {
    return size == 0 && address ? (*address = NULL, OK) : memory_allocate(kind, size, flags, address);
}

hipError_t hipMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return HIP_CALL(device_get_memory_info(free_bytes, total_bytes));
}

hipError_t hipMalloc(void **address, size_t size) { return HIP_CALL(allocate_memory(DEVICE_MEMORY, size, 0, address)); }

hipError_t hipMallocManaged(void **address, size_t size, unsigned flags) {
    bool valid = flags == hipMemAttachGlobal || flags == hipMemAttachHost;
    return HIP_CALL(valid ? memory_allocate(MANAGED_MEMORY, size, 0, address) : INVALID_VALUE);
}

hipError_t hipFree(void *address) { return HIP_CALL(memory_free(DEVICE_MEMORY, address)); }

hipError_t hipHostMalloc(void **address, size_t size, unsigned flags) {
    return HIP_CALL(allocate_memory(PINNED_MEMORY, size, flags, address));
}

hipError_t hipHostFree(void *address) { return HIP_CALL(memory_free(PINNED_MEMORY, address)); }

hipError_t hipHostRegister(void *address, size_t size, unsigned flags) {
    return HIP_CALL(memory_register(address, size, flags));
}

hipError_t hipHostUnregister(void *address) { return HIP_CALL(memory_unregister(address)); }

// HIP returns flags only for its own fine-grained allocations, and not for registered memory.
static Status get_host_flags(unsigned *flags, const void *address) {
    const Region *region = memory_find(address);
    if (!region || (region->kind != PINNED_MEMORY && region->kind != MANAGED_MEMORY))
        return INVALID_VALUE;
    *flags = region->flags;
    return OK;
}

hipError_t hipHostGetFlags(unsigned *flags, void *address) { return HIP_CALL(get_host_flags(flags, address)); }

// Kernels reach registered memory at another address. Only a shared mapping can be given one here.
static Status get_device_pointer(void **device_address, char *address) {
    const Region *region = memory_find(address);
    if (!region || region->kind == DEVICE_MEMORY || region->kind == GLOBAL_VARIABLE)
        return INVALID_VALUE;
    char *alias =
        region->kind == REGISTERED_MEMORY ? mremap(region->start, 0, region->size, MREMAP_MAYMOVE) : MAP_FAILED;
    *device_address = alias == MAP_FAILED ? address : alias + (address - region->start);
    return OK;
}

hipError_t hipHostGetDevicePointer(void **device_address, void *address, unsigned flags) {
    return HIP_CALL(flags ? INVALID_VALUE : get_device_pointer(device_address, address));
}

// Managed and pageable memory is fine-grained until it is advised otherwise.
static struct CoarseRange {
    const char *start, *end;
    struct CoarseRange *next;
} *coarse_ranges;

static Status advise_range(const char *start, size_t size, hipMemoryAdvise advice) {
    if (advice != hipMemAdviseSetCoarseGrain)
        report_misuse("the advice %d is not simulated", advice);
    if (!size || (!memory_find(start) && !device_has_pageable_memory_access()))
        return INVALID_VALUE;
    struct CoarseRange *range = allocate_zeroed(sizeof *range);
    *range = (struct CoarseRange){start, start + size, coarse_ranges};
    coarse_ranges = range;
    return OK;
}

hipError_t hipMemAdvise(const void *start, size_t size, hipMemoryAdvise advice, int ordinal) {
    Device *device;
    return HIP_CALL(device_find_by_ordinal(ordinal, &device) ?: advise_range(start, size, advice));
}

static Status get_coherency_mode(uint32_t *mode, const char *start, size_t size) {
    *mode = hipMemRangeCoherencyModeFineGrain;
    for (const struct CoarseRange *range = coarse_ranges; range; range = range->next)
        if (range->start <= start && start + size <= range->end)
            *mode = hipMemRangeCoherencyModeCoarseGrain;
    return OK;
}

hipError_t hipMemRangeGetAttribute(void *value, size_t value_size, hipMemRangeAttribute attribute, const void *start,
                                   size_t size) {
    bool valid = attribute == hipMemRangeAttributeCoherencyMode && value_size == sizeof(uint32_t) && size;
    return HIP_CALL(valid ? get_coherency_mode(value, start, size) : INVALID_VALUE);
}

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, void *from, size_t size, hipStream_t stream) {
    return HIP_CALL(copy_bytes(HOST_TO_DEVICE, to, from, size, (Stream *)stream));
}

hipError_t hipMemcpyDtoHAsync(void *to, hipDeviceptr_t from, size_t size, hipStream_t stream) {
    return HIP_CALL(copy_bytes(DEVICE_TO_HOST, to, from, size, (Stream *)stream));
}

hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t to, hipDeviceptr_t from, size_t size, hipStream_t stream) {
    return HIP_CALL(copy_bytes(DEVICE_TO_DEVICE, to, from, size, (Stream *)stream));
}

hipError_t hipMemcpyPeerAsync(void *to, int to_ordinal, const void *from, int from_ordinal, size_t size,
                              hipStream_t stream) {
    Device *to_device, *from_device;
    return HIP_CALL(device_find_by_ordinal(to_ordinal, &to_device)
                        ?: device_find_by_ordinal(from_ordinal, &from_device)
                        ?: copy_between_devices(to, to_device, from, from_device, size, (Stream *)stream));
}

static Status copy_2d(Copy copy, hipMemcpyKind kind, hipStream_t stream) {
    if (copy.width > copy.to.row_pitch || copy.width > copy.from.row_pitch)
        return INVALID_PITCH;
    if (kind == hipMemcpyDefault) {
        copy.to.on_device = memory_is_device_only(copy.to.start);
        copy.from.on_device = memory_is_device_only(copy.from.start);
    } else {
        copy.to.on_device = kind == hipMemcpyHostToDevice || kind == hipMemcpyDeviceToDevice;
        copy.from.on_device = kind == hipMemcpyDeviceToHost || kind == hipMemcpyDeviceToDevice;
    }
    return copy_pitched(copy, (Stream *)stream);
}

hipError_t hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t rows,
                            hipMemcpyKind kind, hipStream_t stream) {
    CopyEndpoint target = {.start = to, .row_pitch = to_pitch},
                 source = {.start = (char *)from, .row_pitch = from_pitch};
    return HIP_CALL(copy_2d((Copy){target, source, width, rows, 1}, kind, stream));
}

hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t size, hipStream_t stream) {
    return HIP_CALL(fill_bytes(to, value, size, (Stream *)stream));
}
