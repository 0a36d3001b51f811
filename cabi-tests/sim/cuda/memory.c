// CUDA's allocations and copies.
#include "driver.h"

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return CUDA_CALL(device_get_memory_info(free_bytes, total_bytes));
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    return CUDA_CALL(memory_allocate(DEVICE_MEMORY, size, 0, (void **)address));
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    bool valid = flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST;
    return CUDA_CALL(valid ? memory_allocate(MANAGED_MEMORY, size, flags, (void **)address) : INVALID_VALUE);
}

CUresult cuMemFree(CUdeviceptr address) { return CUDA_CALL(memory_free(DEVICE_MEMORY, (void *)address)); }

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    return CUDA_CALL(flags > 7 ? INVALID_VALUE : memory_allocate(PINNED_MEMORY, size, flags, address));
}

CUresult cuMemAllocHost(void **address, size_t size) {
    return CUDA_CALL(memory_allocate(PINNED_MEMORY, size, 0, address));
}

CUresult cuMemFreeHost(void *address) { return CUDA_CALL(memory_free(PINNED_MEMORY, address)); }

CUresult cuMemHostRegister(void *address, size_t size, unsigned flags) {
    return CUDA_CALL(memory_register(address, size, flags));
}

CUresult cuMemHostUnregister(void *address) { return CUDA_CALL(memory_unregister(address)); }

static Status get_pointer_attribute(void *value, CUpointer_attribute attribute, void *address) {
    const Region *region = memory_find(address);
    if (!region)
        return INVALID_VALUE;
    bool on_host = region->kind == PINNED_MEMORY || region->kind == REGISTERED_MEMORY;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return *(Device **)value = region->device, OK;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return *(unsigned *)value = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE, OK;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return *(void **)value = address, OK;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return *(unsigned *)value = region->kind == MANAGED_MEMORY, OK;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return *(int *)value = region->device->ordinal, OK;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return *(void **)value = region->start, OK;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return *(size_t *)value = region->size, OK;
    default:
        report_misuse("pointer attribute %d is not simulated", attribute);
    }
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    return CUDA_CALL(get_pointer_attribute(value, attribute, (void *)address));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return CUDA_CALL(copy_bytes(HOST_TO_DEVICE, (void *)to, from, size, (Stream *)stream));
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return CUDA_CALL(copy_bytes(DEVICE_TO_HOST, to, (void *)from, size, (Stream *)stream));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return CUDA_CALL(copy_bytes(DEVICE_TO_DEVICE, (void *)to, (void *)from, size, (Stream *)stream));
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    return CUDA_CALL(copy_bytes(HOST_TO_DEVICE, (void *)to, from, size, NULL) ?: stream_synchronize(NULL));
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    return CUDA_CALL(copy_bytes(DEVICE_TO_HOST, to, (void *)from, size, NULL) ?: stream_synchronize(NULL));
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size,
                           CUstream stream) {
    return CUDA_CALL(copy_between_devices((void *)to, (Device *)to_context, (void *)from, (Device *)from_context, size,
                                          (Stream *)stream));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
    return CUDA_CALL(fill_bytes((void *)to, value, size, (Stream *)stream));
}

typedef struct {
    CUmemorytype type;
    const void *host;
    CUdeviceptr device;
    size_t x, y, z, pitch, height;
} MemcpyEndpoint;

static Status resolve_endpoint(MemcpyEndpoint description, const Copy *copy, CopyEndpoint *endpoint) {
    char *base = description.type == CU_MEMORYTYPE_HOST ? (char *)description.host : (char *)description.device;
    if (description.type != CU_MEMORYTYPE_HOST && description.type != CU_MEMORYTYPE_DEVICE &&
        description.type != CU_MEMORYTYPE_UNIFIED)
        return INVALID_VALUE;
    if ((description.pitch && description.pitch < description.x + copy->width) ||
        (description.height && description.height < description.y + copy->rows))
        return INVALID_PITCH;
    *endpoint = (CopyEndpoint){
        .start = base + (description.z * description.height + description.y) * description.pitch + description.x,
        .row_pitch = description.pitch,
        .slice_pitch = description.pitch * description.height,
        .on_device = description.type == CU_MEMORYTYPE_UNIFIED ? memory_is_device_only(base)
                                                         : description.type == CU_MEMORYTYPE_DEVICE,
    };
    return OK;
}

static Status copy_3d(const CUDA_MEMCPY3D *parameters, CUstream stream) {
    if (parameters->srcLOD || parameters->dstLOD || parameters->reserved0 || parameters->reserved1)
        return INVALID_VALUE;
    Copy copy = {.width = parameters->WidthInBytes, .rows = parameters->Height, .slices = parameters->Depth};
    TRY(resolve_endpoint((MemcpyEndpoint){parameters->dstMemoryType, parameters->dstHost, parameters->dstDevice,
                                          parameters->dstXInBytes, parameters->dstY, parameters->dstZ,
                                          parameters->dstPitch, parameters->dstHeight},
                         &copy, &copy.to));
    TRY(resolve_endpoint((MemcpyEndpoint){parameters->srcMemoryType, parameters->srcHost, parameters->srcDevice,
                                          parameters->srcXInBytes, parameters->srcY, parameters->srcZ,
                                          parameters->srcPitch, parameters->srcHeight},
                         &copy, &copy.from));
    return copy_pitched(copy, (Stream *)stream);
}

static Status copy_2d(const CUDA_MEMCPY2D *parameters, CUstream stream) {
    Copy copy = {.width = parameters->WidthInBytes, .rows = parameters->Height, .slices = 1};
    TRY(resolve_endpoint((MemcpyEndpoint){parameters->dstMemoryType, parameters->dstHost, parameters->dstDevice,
                                          parameters->dstXInBytes, parameters->dstY, 0, parameters->dstPitch, 0},
                         &copy, &copy.to));
    TRY(resolve_endpoint((MemcpyEndpoint){parameters->srcMemoryType, parameters->srcHost, parameters->srcDevice,
                                          parameters->srcXInBytes, parameters->srcY, 0, parameters->srcPitch, 0},
                         &copy, &copy.from));
    return copy_pitched(copy, (Stream *)stream);
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *parameters, CUstream stream) {
    return CUDA_CALL(copy_3d(parameters, stream));
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *parameters, CUstream stream) {
    return CUDA_CALL(copy_2d(parameters, stream));
}
