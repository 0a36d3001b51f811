// HIP's devices.
#include "driver.h"
#include <stdio.h>
#include <string.h>

#define DEVICE_NAME "AMD GPU (simulated)"

// The headers of ROCm 5.2 do not define hipLimitStackSize.
enum { LIMIT_STACK_SIZE = 0 };

enum { MAX_STACK_SIZE = (128 << 10) - 16 };

const Vendor vendor = {
    .visibility_variables = {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"},
    .outer_visibility_variable = "ROCR_VISIBLE_DEVICES",
    .constructor_kernel = "amdgcn.device.init",
    .destructor_kernel = "amdgcn.device.fini",

    .local_lookup_aborts = true,
    .free_synchronizes = true,
    .pageable_downloads_block = true,
    .malloc_uses_pool = true,
    .read_image = read_code_object,
};

Status ensure_initialised(void) {
    TRY(devices_discover());
    return current_device ? OK : device_find_by_ordinal(0, &current_device);
}

// An AMD GPU accesses pageable memory by retrying after page faults (xnack).
const char *get_target_id(void) {
    return get_text_setting("HIP_ARCH",
                            device_has_pageable_memory_access() ? "gfx90a:sramecc+:xnack+" : "gfx90a:sramecc+:xnack-");
}

// From gfx1010 on, a wavefront has 32 lanes and HIP counts pairs of compute units.
static bool is_rdna(void) { return strncmp(get_target_id(), "gfx1", 4) == 0; }

// Returns the attribute values of one die of an MI250X, or of a Radeon with 96 compute units.
static int get_attribute_value(hipDeviceAttribute_t attribute) {
    switch (attribute) {
    case hipDeviceAttributeMaxThreadsPerBlock:
    case hipDeviceAttributeMaxBlockDimX:
    case hipDeviceAttributeMaxBlockDimY:
    case hipDeviceAttributeMaxBlockDimZ:
        return 1024;
    case hipDeviceAttributeMaxGridDimX:
    case hipDeviceAttributeMaxPitch:
        return INT32_MAX;
    case hipDeviceAttributeMaxGridDimY:
    case hipDeviceAttributeMaxGridDimZ:
        return UINT16_MAX;
    case hipDeviceAttributeWarpSize:
        return is_rdna() ? 32 : 64;
    case hipDeviceAttributeMultiprocessorCount:
        return is_rdna() ? 48 : 110;
    case hipDeviceAttributeIntegrated:
        return get_number_setting("INTEGRATED", 0);
    case hipDeviceAttributeMaxThreadsPerMultiProcessor:
        return 2048;
    case hipDeviceAttributeMaxSharedMemoryPerBlock:
        return 64 << 10;
    case hipDeviceAttributeClockRate:
        return 1700000;
    case hipDeviceAttributeClockInstructionRate:
        return 1000000;
    case hipDeviceAttributeComputeCapabilityMajor:
        return 9;
    case hipDeviceAttributePageableMemoryAccess:
        return device_has_pageable_memory_access();
    case hipDeviceAttributeHostNativeAtomicSupported:
        return get_number_setting("PCIE_ATOMICS", 1);
    case hipDeviceAttributeCooperativeLaunch:
    case hipDeviceAttributeCanMapHostMemory:
    case hipDeviceAttributeManagedMemory:
    case hipDeviceAttributeConcurrentManagedAccess:
    case hipDeviceAttributeConcurrentKernels:
        return 1;
    default:
        return 0;
    }
}

static Status check_ordinal(int ordinal) {
    Device *device;
    return device_find_by_ordinal(ordinal, &device);
}

hipError_t hipInit(unsigned flags) { return HIP_CALL(flags ? INVALID_VALUE : OK); }

// The real library reports it even without a device.
hipError_t hipRuntimeGetVersion(int *version) {
    return convert_status(DRIVER_CALL((*version = get_number_setting("HIP_VERSION", DEFAULT_HIP_VERSION), OK)));
}

hipError_t hipGetDeviceCount(int *count) {
    *count = 0;
    return HIP_CALL(device_get_count(count));
}

hipError_t hipSetDevice(int ordinal) { return HIP_CALL(device_find_by_ordinal(ordinal, &current_device)); }

hipError_t hipGetDevice(int *ordinal) { return HIP_CALL((*ordinal = current_device->ordinal, OK)); }

hipError_t hipDeviceGetName(char *name, int size, hipDevice_t device) {
    return HIP_CALL(check_ordinal(device) ?: (snprintf(name, size, DEVICE_NAME), OK));
}

hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t device) {
    return HIP_CALL(device_get_uuid(device, uuid->bytes));
}

hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device) {
    return HIP_CALL(check_ordinal(device) ?: (*bytes = device_get_total_bytes(), OK));
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
    return HIP_CALL(check_ordinal(device) ?: (*value = get_attribute_value(attribute), OK));
}

static Status fill_properties(hipDeviceProp_t *properties) {
    *properties = (hipDeviceProp_t){
        .name = DEVICE_NAME,
        .totalGlobalMem = device_get_total_bytes(),
        .sharedMemPerBlock = get_attribute_value(hipDeviceAttributeMaxSharedMemoryPerBlock),
        .warpSize = get_attribute_value(hipDeviceAttributeWarpSize),
        .maxThreadsPerBlock = get_attribute_value(hipDeviceAttributeMaxThreadsPerBlock),
        .maxThreadsDim = {1024, 1024, 1024},
        .maxGridSize = {INT32_MAX, UINT16_MAX, UINT16_MAX},
        .clockRate = get_attribute_value(hipDeviceAttributeClockRate),
        .major = get_attribute_value(hipDeviceAttributeComputeCapabilityMajor),
        .multiProcessorCount = get_attribute_value(hipDeviceAttributeMultiprocessorCount),
        .maxThreadsPerMultiProcessor = get_attribute_value(hipDeviceAttributeMaxThreadsPerMultiProcessor),
        .memPitch = get_attribute_value(hipDeviceAttributeMaxPitch),
        .canMapHostMemory = 1,
        .managedMemory = 1,
        .pageableMemoryAccess = device_has_pageable_memory_access(),
    };
    snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%s", get_target_id());
    return OK;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    return HIP_CALL(check_ordinal(device) ?: fill_properties(properties));
}

static Status set_limit(int limit, size_t size) {
    TRY(device_require_current());
    if (limit == LIMIT_STACK_SIZE)
        return size > MAX_STACK_SIZE ? INVALID_VALUE : (current_device->stack_size = size, OK);
    return limit == hipLimitMallocHeapSize ? (current_device->heap_size = size, OK) : UNSUPPORTED_LIMIT;
}

hipError_t hipDeviceSetLimit(enum hipLimit_t limit, size_t size) { return HIP_CALL(set_limit(limit, size)); }

hipError_t hipDeviceGetLimit(size_t *size, enum hipLimit_t limit) {
    bool is_stack = (int)limit == LIMIT_STACK_SIZE;
    return HIP_CALL((*size = is_stack ? current_device->stack_size : current_device->heap_size, OK));
}

hipError_t hipDeviceCanAccessPeer(int *can_access, int device, int peer) {
    return HIP_CALL(device_can_access_peer(device, peer, can_access));
}

hipError_t hipDeviceEnablePeerAccess(int ordinal, unsigned flags) {
    Device *peer;
    return HIP_CALL(device_find_by_ordinal(ordinal, &peer) ?: device_enable_peer(peer, flags));
}
