// The physical devices, their visibility, and each thread's current device.
#include "sim.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__thread Device *current_device;

static Device devices[MAX_DEVICES];
static int visible_count = -1;
static long initialised_mask;

// Filters `physical` to the devices in `list`, in list order. As in the real drivers, an invalid entry ends the list.
static int filter_visible_devices(const char *list, int *physical, int count) {
    if (!list)
        return count;
    int visible[MAX_DEVICES], selected_count = 0;
    unsigned seen_mask = 0;
    for (char *end;; list = end + (*end == ',')) {
        long index = strtol(list, &end, 10);
        if (end == list || index < 0 || index >= count || seen_mask >> index & 1)
            break;
        seen_mask |= 1u << index;
        visible[selected_count++] = physical[index];
    }
    memcpy(physical, visible, selected_count * sizeof *visible);
    return selected_count;
}

Status devices_discover(void) {
    if (visible_count < 0) {
        int physical[MAX_DEVICES], count = get_number_setting("DEVICES", 1);
        if (count > MAX_DEVICES)
            report_misuse("OFFRAMP_SIM_DEVICES=%d exceeds the limit of %d", count, MAX_DEVICES);
        for (int i = 0; i < count; i++)
            physical[i] = i;
        if (vendor.outer_visibility_variable)
            count = filter_visible_devices(getenv(vendor.outer_visibility_variable), physical, count);
        const char *list = NULL;
        for (const char *const *name = vendor.visibility_variables; *name && !list; name++)
            list = getenv(*name);
        visible_count = filter_visible_devices(list, physical, count);
        for (int i = 0; i < visible_count; i++)
            devices[i] = (Device){.ordinal = i, .physical = physical[i], .stack_size = 1024, .heap_size = 8 << 20};
    }
    return visible_count ? OK : NO_DEVICE;
}

Status device_get_count(int *count) {
    *count = visible_count > 0 ? visible_count : 0;
    return visible_count > 0 ? OK : NOT_INITIALISED;
}

Status device_find_by_ordinal(int ordinal, Device **device) {
    if (visible_count <= 0)
        return NOT_INITIALISED;
    if (ordinal < 0 || ordinal >= visible_count)
        return INVALID_DEVICE;
    *device = &devices[ordinal];
    return OK;
}

Status device_initialise(Device *device) {
    initialised_mask |= 1L << device->physical;
    faults_install_handlers();
    return device->fault;
}

Status device_require_current(void) {
    if (visible_count <= 0)
        return NOT_INITIALISED;
    return current_device ? device_initialise(current_device) : INVALID_CONTEXT;
}

size_t device_get_total_bytes(void) { return get_number_setting("MEMORY", 8L << 30); }

bool device_has_pageable_memory_access(void) { return get_number_setting("PAGEABLE_ACCESS", 1); }

Status device_get_uuid(int ordinal, char uuid[16]) {
    Device *device;
    TRY(device_find_by_ordinal(ordinal, &device));
    memcpy(uuid, "offramp-sim-gpu", 15);
    uuid[15] = 'a' + device->physical;
    return OK;
}

Status device_can_access_peer(int ordinal, int peer, int *can_access) {
    Device *device;
    TRY(device_find_by_ordinal(ordinal, &device));
    TRY(device_find_by_ordinal(peer, &device));
    *can_access = ordinal != peer && get_number_setting("PEER_ACCESS", 1);
    return OK;
}

Status device_enable_peer(Device *peer, unsigned flags) {
    int can_access;
    TRY(device_require_current());
    if (flags)
        return INVALID_VALUE;
    TRY(device_can_access_peer(current_device->ordinal, peer->ordinal, &can_access));
    if (!can_access)
        return PEER_UNSUPPORTED;
    if (current_device->peer_mask >> peer->ordinal & 1)
        return PEER_ALREADY_ENABLED;
    current_device->peer_mask |= 1u << peer->ordinal;
    return OK;
}

Status device_get_memory_info(size_t *free_bytes, size_t *total_bytes) {
    TRY(device_require_current());
    *total_bytes = device_get_total_bytes();
    *free_bytes = *total_bytes - current_device->used_bytes;
    return OK;
}

long offramp_sim_get_initialised_device_mask(void) {
    sim_lock();
    long mask = initialised_mask;
    sim_unlock();
    return mask;
}
