// CUDA's modules and launches.
#include "driver.h"
#include <string.h>

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return CUDA_CALL(module_load(image, (Module **)module));
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned option_count, CUjit_option *options,
                            void **values) {
    return CUDA_CALL(option_count && !(options && values) ? INVALID_VALUE : module_load(image, (Module **)module));
}

CUresult cuModuleUnload(CUmodule module) { return CUDA_CALL(module_unload((Module *)module)); }

// Under lazy loading, the first look-up of a kernel may wait for the kernels that are running.
static Status load_kernel(Kernel *kernel) {
    bool must_wait = !kernel->is_loaded && get_number_setting("LAZY_LOADING", 0);
    kernel->is_loaded = true;
    return must_wait ? streams_synchronize(kernel->module->device) : OK;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return CUDA_CALL(module_get_kernel((Module *)module, name, (Kernel **)function) ?: load_kernel((Kernel *)*function));
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
    return CUDA_CALL(module_get_global((Module *)module, name, (void **)address, size));
}

static int get_attribute_value(const Kernel *kernel, CUfunction_attribute attribute) {
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        return kernel->max_threads;
    return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? kernel->max_dynamic_shared : 0;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    return CUDA_CALL(function ? (*value = get_attribute_value((Kernel *)function, attribute), OK) : INVALID_HANDLE);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    bool valid = attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0 && value <= 227 << 10;
    return CUDA_CALL(valid && function ? (((Kernel *)function)->max_dynamic_shared = value, OK) : INVALID_VALUE);
}

static Status describe_parameter(const Kernel *kernel, size_t index, size_t *offset, size_t *size) {
    if (index >= kernel->parameter_count)
        return INVALID_VALUE;
    *offset = kernel->parameters[index].offset;
    if (size)
        *size = kernel->parameters[index].size;
    return OK;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    return CUDA_CALL(describe_parameter((Kernel *)function, index, offset, size));
}

Status read_extra(void **extra, Launch *launch) {
    for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            launch->buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            launch->buffer_size = *(size_t *)extra[1];
        else
            return INVALID_VALUE;
    }
    return OK;
}

// The stream determines the context: LLVM libomptarget launches from threads without a current context. A launch is
// refused while a context that the program created is current, which the documentation allows.
static Status check_current_context(void) {
    return current_device && current_device->is_created_context ? INVALID_HANDLE : OK;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
    Launch launch = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, .parameters = parameters};
    return CUDA_CALL((block_z > 64 ? INVALID_VALUE : read_extra(extra, &launch))
                         ?: check_current_context() ?: launch_kernel((Kernel *)function, &launch, (Stream *)stream));
}

Status read_launch_attribute(CUlaunchAttributeID id, const CUlaunchAttributeValue *value, Launch *launch) {
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
        launch->cooperative = value->cooperative;
        return OK;
    }
    if (id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        report_misuse("the launch attribute %d is not simulated", id);
    memcpy(launch->cluster, &value->clusterDim, sizeof launch->cluster);
    bool is_valid = get_compute_capability() >= 90 && launch->cluster[0] && launch->cluster[1] && launch->cluster[2];
    return is_valid ? OK : INVALID_CLUSTER;
}

static Status launch_with_attributes(const CUlaunchConfig *config, Kernel *kernel, void **parameters, void **extra) {
    Launch launch = {{config->gridDimX, config->gridDimY, config->gridDimZ},
                     {config->blockDimX, config->blockDimY, config->blockDimZ},
                     config->sharedMemBytes,
                     .parameters = parameters};
    for (unsigned i = 0; i < config->numAttrs; i++)
        TRY(read_launch_attribute(config->attrs[i].id, &config->attrs[i].value, &launch));
    TRY(config->blockDimZ > 64 ? INVALID_VALUE : read_extra(extra, &launch));
    return launch_kernel(kernel, &launch, (Stream *)config->hStream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    return CUDA_CALL(launch_with_attributes(config, (Kernel *)function, parameters, extra));
}
