// The registry of all memory ranges known to the driver.
#include "sim.h"
#include <stdlib.h>
#include <string.h>

static const char *const KIND_NAMES[] = {"device", "pinned", "managed", "registered", "global"};

enum { VIRTUAL_MAPPING = 1 }; // in the flags of device memory

static Region *regions; // sorted and disjoint
static size_t region_count, region_capacity;

static size_t find_first_ending_after(const void *address) {
    size_t low = 0, high = region_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (regions[middle].start + regions[middle].size > (char *)address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static bool overlaps_region(const char *start, size_t size) {
    size_t index = find_first_ending_after(start);
    return index < region_count && regions[index].start < start + size;
}

static void insert_region(Region region) {
    if (region_count == region_capacity)
        regions = reallocarray(regions, region_capacity = 2 * region_capacity + 64, sizeof *regions);
    size_t index = find_first_ending_after(region.start);
    memmove(regions + index + 1, regions + index, (region_count++ - index) * sizeof *regions);
    regions[index] = region;
}

static void remove_region(const Region *region) {
    size_t index = region - regions;
    memmove(regions + index, regions + index + 1, (--region_count - index) * sizeof *regions);
}

const Region *memory_find(const void *address) {
    return overlaps_region(address, 1) ? &regions[find_first_ending_after(address)] : NULL;
}

bool memory_is_on_device(const Device *device, const void *address, size_t size) {
    const Region *region = memory_find(address);
    if (!region || size > (size_t)(region->start + region->size - (char *)address))
        return false;
    return region->device == device || (region->kind != DEVICE_MEMORY && region->kind != GLOBAL_VARIABLE);
}

bool memory_is_device_only(const void *address) {
    const Region *region = memory_find(address);
    return arena_is_device_address(address) || (region && region->kind == GLOBAL_VARIABLE);
}

Status memory_allocate(MemoryKind kind, size_t size, unsigned flags, void **address) {
    TRY(device_require_current());
    if (size == 0 || !address)
        return INVALID_VALUE;
    bool on_device = kind == DEVICE_MEMORY;
    if (size > (on_device ? device_get_total_bytes() - current_device->used_bytes : 64ul << 30))
        return OUT_OF_MEMORY;
    char *start = arena_allocate(on_device, size);
    if (!start)
        return OUT_OF_MEMORY;
    current_device->used_bytes += on_device ? size : 0;
    insert_region((Region){start, size, kind, flags, current_device});
    log_line("  allocate device=%d kind=%s bytes=%zu at=%p", current_device->ordinal, KIND_NAMES[kind], size, start);
    *address = start;
    return OK;
}

Status memory_free(MemoryKind kind, void *address) {
    TRY(device_require_current());
    if (!address)
        return OK;
    if (vendor.free_synchronizes && memory_find(address))
        TRY(streams_synchronize(memory_find(address)->device));
    const Region *region = memory_find(address);
    if (!region || region->start != address)
        report_misuse("%p is freed, but is not the start of a live allocation", address);
    if (region->kind != kind && !(region->kind == MANAGED_MEMORY && kind == DEVICE_MEMORY))
        report_misuse("%p is freed as %s memory, but is %s memory", address, KIND_NAMES[kind],
                      KIND_NAMES[region->kind]);
    if (region->kind == DEVICE_MEMORY && region->flags == VIRTUAL_MAPPING)
        report_misuse("%p is freed, but was mapped and not allocated", address);
    if (region->kind == DEVICE_MEMORY)
        region->device->used_bytes -= region->size;
    arena_free(region->start, region->size);
    remove_region(region);
    return OK;
}

Status memory_register(void *address, size_t size, unsigned flags) {
    TRY(device_require_current());
    if (!address || size == 0)
        return INVALID_VALUE;
    if (overlaps_region(address, size))
        return regions[find_first_ending_after(address)].kind == REGISTERED_MEMORY ? ALREADY_REGISTERED : INVALID_VALUE;
    insert_region((Region){address, size, REGISTERED_MEMORY, flags, current_device});
    return OK;
}

Status memory_unregister(void *address) {
    TRY(device_require_current());
    const Region *region = memory_find(address);
    if (!region || region->kind != REGISTERED_MEMORY || region->start != address)
        return NOT_REGISTERED;
    remove_region(region);
    return OK;
}

void memory_add_virtual_mapping(Device *device, void *address, size_t size) {
    arena_add_external_range(address, size);
    insert_region((Region){address, size, DEVICE_MEMORY, VIRTUAL_MAPPING, device});
}

void memory_remove_virtual_mapping(void *address) {
    arena_remove_external_range(address);
    remove_region(memory_find(address));
}

void memory_add_global(Device *device, void *address, size_t size) {
    if (size && !overlaps_region(address, size))
        insert_region((Region){address, size, GLOBAL_VARIABLE, 0, device});
}

void memory_remove_global(void *address) {
    const Region *region = memory_find(address);
    if (region && region->kind == GLOBAL_VARIABLE)
        remove_region(region);
}

static long sum_regions(const char *kind, bool in_bytes) {
    long sum = 0;
    sim_lock();
    for (size_t i = 0; i < region_count; i++)
        if (strcmp(KIND_NAMES[regions[i].kind], kind) == 0)
            sum += in_bytes ? regions[i].size : 1;
    sim_unlock();
    return sum;
}

long offramp_sim_count_live_allocations(const char *kind) { return sum_regions(kind, false); }

long offramp_sim_get_live_bytes(const char *kind) { return sum_regions(kind, true); }
