// Virtual memory management: a reserved range of addresses, backed as a whole by one allocation.
#include "driver.h"
#include <sys/mman.h>

enum { GRANULARITY = 2 << 20 };

typedef struct {
    Device *device;
    size_t size;
    bool released, mapped;
} PhysicalAllocation;

typedef struct Range {
    char *start;
    size_t size;
    PhysicalAllocation *memory;
    bool accessible;
    struct Range *next;
} Range;

static Range *ranges;

static Range *find_range(CUdeviceptr start, size_t size) {
    for (Range *range = ranges; range; range = range->next)
        if (range->start == (char *)start && range->size == size)
            return range;
    report_misuse("the %zu bytes at %#llx are not one reserved range", size, start);
}

static Status reserve_range(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint) {
    TRY(device_require_current());
    if (!size || size % 4096 || hint % 4096 || alignment & (alignment - 1))
        return INVALID_VALUE;
    void *requested_address = get_number_setting("ADDRESS_HINTS", 1) ? (void *)hint : NULL;
    char *start = mmap(requested_address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return OUT_OF_MEMORY;
    Range *range = allocate_zeroed(sizeof *range);
    *range = (Range){start, size, .next = ranges};
    ranges = range;
    *address = (CUdeviceptr)start;
    return OK;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    return CUDA_CALL(flags ? INVALID_VALUE : reserve_range(address, size, alignment, hint));
}

static Status free_range(Range *range) {
    if (range->memory)
        report_misuse("the range at %p is freed while memory is mapped in it", range->start);
    munmap(range->start, range->size);
    range->start = NULL;
    return OK;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) { return CUDA_CALL(free_range(find_range(address, size))); }

static Status create_allocation(PhysicalAllocation **memory, size_t size, const CUmemAllocationProp *properties) {
    Device *device;
    if (properties->type != CU_MEM_ALLOCATION_TYPE_PINNED || properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        !size || size % GRANULARITY)
        return INVALID_VALUE;
    TRY(device_find_by_ordinal(properties->location.id, &device));
    if (size > device_get_total_bytes() - device->used_bytes)
        return OUT_OF_MEMORY;
    device->used_bytes += size;
    *memory = allocate_zeroed(sizeof **memory);
    **memory = (PhysicalAllocation){device, .size = size};
    return OK;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    return CUDA_CALL(flags ? INVALID_VALUE : create_allocation((PhysicalAllocation **)handle, size, properties));
}

static Status free_if_unused(const PhysicalAllocation *memory) {
    memory->device->used_bytes -= memory->released && !memory->mapped ? memory->size : 0;
    return OK;
}

static Status release_allocation(PhysicalAllocation *memory) {
    if (memory->released)
        report_misuse("an allocation's handle is released twice");
    memory->released = true;
    return free_if_unused(memory);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    return CUDA_CALL(release_allocation((PhysicalAllocation *)handle));
}

static Status map_range(Range *range, PhysicalAllocation *memory) {
    if (memory->released)
        report_misuse("a released allocation is mapped");
    if (range->memory || memory->size != range->size || (uintptr_t)range->start % GRANULARITY)
        return INVALID_VALUE;
    range->memory = memory;
    memory->mapped = true;
    return OK;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    return CUDA_CALL(offset || flags ? INVALID_VALUE
                                     : map_range(find_range(address, size), (PhysicalAllocation *)handle));
}

static Status set_access(Range *range, const CUmemAccessDesc *access) {
    if (!range->memory || range->accessible || access->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        access->location.id != range->memory->device->ordinal || access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        return INVALID_VALUE;
    range->accessible = true;
    memory_add_virtual_mapping(range->memory->device, range->start, range->size);
    return OK;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    return CUDA_CALL(count == 1 ? set_access(find_range(address, size), access) : INVALID_VALUE);
}

static Status unmap_range(Range *range) {
    PhysicalAllocation *memory = range->memory;
    if (!memory)
        return INVALID_VALUE;
    if (range->accessible)
        memory_remove_virtual_mapping(range->start);
    range->memory = NULL;
    range->accessible = memory->mapped = false;
    return free_if_unused(memory);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) { return CUDA_CALL(unmap_range(find_range(address, size))); }
