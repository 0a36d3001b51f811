// CUDA's devices and contexts. A primary context's handle is its device.
#include "driver.h"
#include <stdio.h>

static Status read_image(const void *bytes, Image *image) {
    return elf_has_machine(bytes, EM_CUDA) ? read_cubin(bytes, image) : read_ptx(bytes, image);
}

const Vendor vendor = {
    .visibility_variables = {"CUDA_VISIBLE_DEVICES"},
    .constructor_kernel = "nvptx$device$init",
    .destructor_kernel = "nvptx$device$fini",
    .uses_function_lists = true,
    .tracks_graph_launches = true,
    .clock_rate = 1000000000,
    .read_image = read_image,
};

int get_compute_capability(void) {
    int capability;
    if (sscanf(get_text_setting("CUDA_ARCH", "sm_90"), "sm_%d", &capability) != 1)
        report_misuse("OFFRAMP_SIM_CUDA_ARCH=%s does not have the form sm_90", get_text_setting("CUDA_ARCH", ""));
    return capability;
}

// Returns the attribute values of an H100.
static int get_attribute_value(CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return get_compute_capability() / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return get_compute_capability() % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
        return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
        return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
        return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
        return UINT16_MAX;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return 132;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
        return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return 227 << 10;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
        return 1980000;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
        return device_has_pageable_memory_access();
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED:
        return get_compute_capability() >= 90;
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
        return 1;
    default:
        return 0;
    }
}

static Status check_ordinal(CUdevice ordinal) {
    Device *device;
    return device_find_by_ordinal(ordinal, &device);
}

CUresult cuInit(unsigned flags) { return CUDA_CALL(flags ? INVALID_VALUE : devices_discover()); }

CUresult cuDriverGetVersion(int *version) { return CUDA_CALL((*version = 13000, OK)); }

CUresult cuDeviceGetCount(int *count) { return CUDA_CALL(device_get_count(count)); }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return CUDA_CALL(check_ordinal(ordinal) ?: (*device = ordinal, OK));
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    return CUDA_CALL(check_ordinal(device) ?: (snprintf(name, size, "NVIDIA GPU (simulated)"), OK));
}

// For a MIG instance, the first version of the call returns the UUID of the whole GPU.
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    return CUDA_CALL(device_get_uuid(get_number_setting("MIG", 0) ? 0 : device, uuid->bytes));
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return CUDA_CALL(device_get_uuid(device, uuid->bytes)); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    bool known = attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX;
    return CUDA_CALL(check_ordinal(device) ?: known ? (*value = get_attribute_value(attribute), OK) : INVALID_VALUE);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    return CUDA_CALL(check_ordinal(device) ?: (*bytes = device_get_total_bytes(), OK));
}

CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer) {
    return CUDA_CALL(device_can_access_peer(device, peer, can_access));
}

static Status retain_context(CUcontext *context, CUdevice ordinal) {
    Device *device;
    TRY(device_find_by_ordinal(ordinal, &device));
    TRY(device_initialise(device));
    device->retain_count++;
    *context = (CUcontext)device;
    return OK;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return CUDA_CALL(retain_context(context, device));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
    Device *device;
    return CUDA_CALL(device_find_by_ordinal(ordinal, &device)
                         ?: device->retain_count ? (device->retain_count--, OK) : INVALID_CONTEXT);
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags) {
    Device *device;
    return CUDA_CALL(device_find_by_ordinal(ordinal, &device) ?: (device->context_flags = flags, OK));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active) {
    Device *device;
    return CUDA_CALL(device_find_by_ordinal(ordinal, &device)
                         ?: (*flags = device->context_flags, *active = device->retain_count > 0, OK));
}

static Status check_context(CUcontext context) {
    TRY(check_ordinal(0));
    return context && ((Device *)context)->retain_count ? OK : INVALID_CONTEXT;
}

static Status create_context(CUcontext *context, CUdevice ordinal) {
    Device *device;
    TRY(device_find_by_ordinal(ordinal, &device));
    current_device = allocate_zeroed(sizeof *current_device);
    *current_device = (Device){ordinal, device->physical, .retain_count = 1, .is_created_context = true};
    *context = (CUcontext)current_device;
    return OK;
}

CUresult cuCtxCreate(CUcontext *context, unsigned flags __attribute__((unused)), CUdevice device) {
    return CUDA_CALL(create_context(context, device));
}

static Status destroy_context(Device *context) {
    if (!context->is_created_context)
        return INVALID_CONTEXT;
    context->retain_count = 0;
    current_device = current_device == context ? NULL : current_device;
    return OK;
}

CUresult cuCtxDestroy(CUcontext context) {
    return CUDA_CALL(check_context(context) ?: destroy_context((Device *)context));
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return CUDA_CALL((context ? check_context(context) : OK) ?: (current_device = (Device *)context, OK));
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    return CUDA_CALL(check_ordinal(0) ?: (*context = (CUcontext)current_device, OK));
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return CUDA_CALL(device_require_current() ?: (*device = current_device->ordinal, OK));
}

CUresult cuCtxSynchronize(void) { return CUDA_CALL(device_require_current() ?: streams_synchronize(current_device)); }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    return CUDA_CALL(check_context(peer) ?: device_enable_peer((Device *)peer, flags));
}

static Status find_limit(CUlimit limit, size_t **value) {
    TRY(device_require_current());
    *value = limit == CU_LIMIT_STACK_SIZE ? &current_device->stack_size : &current_device->heap_size;
    return limit == CU_LIMIT_STACK_SIZE || limit == CU_LIMIT_MALLOC_HEAP_SIZE ? OK : UNSUPPORTED_LIMIT;
}

static Status set_limit(CUlimit limit, size_t size) {
    size_t *value;
    TRY(find_limit(limit, &value));
    if (limit == CU_LIMIT_STACK_SIZE ? size > 512 << 10 : current_device->heap_in_use)
        return INVALID_VALUE;
    *value = size;
    return OK;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t size) { return CUDA_CALL(set_limit(limit, size)); }

CUresult cuCtxGetLimit(size_t *size, CUlimit limit) {
    size_t *value;
    return CUDA_CALL(find_limit(limit, &value) ?: (*size = *value, OK));
}
