// HIP's modules and launches.
#include "driver.h"

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    return HIP_CALL(module_load(image, (Module **)module));
}

hipError_t hipModuleUnload(hipModule_t module) { return HIP_CALL(module_unload((Module *)module)); }

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    return HIP_CALL(module_get_kernel((Module *)module, name, (Kernel **)function));
}

// ROCm 5 rejects a null `address` or `size`.
hipError_t hipModuleGetGlobal(hipDeviceptr_t *address, size_t *size, hipModule_t module, const char *name) {
    return HIP_CALL(address && size ? module_get_global((Module *)module, name, address, size) : INVALID_VALUE);
}

static Status get_attribute(int *value, hipFunction_attribute attribute, const Kernel *kernel) {
    if (!kernel)
        return INVALID_HANDLE;
    // HIP reads the kernel's copy for the current device without checking that there is one.
    if (kernel->module->device != current_device)
        report_misuse("a kernel of device %d is examined while device %d is current", kernel->module->device->ordinal,
                      current_device->ordinal);
    if (attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        *value = kernel->max_threads;
    else
        *value = attribute == HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? kernel->max_dynamic_shared : 0;
    return OK;
}

hipError_t hipFuncGetAttribute(int *value, hipFunction_attribute attribute, hipFunction_t function) {
    return HIP_CALL(get_attribute(value, attribute, (Kernel *)function));
}

Status read_extra(const Kernel *kernel, void **extra, Launch *launch) {
    if (extra) {
        if (extra[0] != HIP_LAUNCH_PARAM_BUFFER_POINTER || extra[2] != HIP_LAUNCH_PARAM_BUFFER_SIZE ||
            extra[4] != HIP_LAUNCH_PARAM_END)
            return INVALID_VALUE;
        launch->buffer = extra[1];
        launch->buffer_size = *(size_t *)extra[3];
    }
    if ((uint64_t)launch->grid[0] * launch->block[0] > UINT32_MAX)
        return GRID_TOO_LARGE;
    return kernel && kernel->needs_hostcall && !get_number_setting("PCIE_ATOMICS", 1) ? NO_PCIE_ATOMICS : OK;
}

static Status launch_with_extra(Kernel *kernel, Launch launch, void **extra, Stream *stream) {
    return read_extra(kernel, extra, &launch) ?: launch_kernel(kernel, &launch, stream);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 hipStream_t stream, void **parameters, void **extra) {
    Launch launch = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, .parameters = parameters};
    return HIP_CALL(launch_with_extra((Kernel *)function, launch, extra, (Stream *)stream));
}

// New in ROCm 5.5.
hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                            unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                            hipStream_t stream, void **parameters) {
    Launch launch = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, .parameters = parameters};
    launch.cooperative = true;
    return HIP_CALL(launch_with_extra((Kernel *)function, launch, NULL, (Stream *)stream));
}
