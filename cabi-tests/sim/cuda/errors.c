// CUDA's error codes and messages.
#include "driver.h"

#define ERROR(code, text) {code, #code, text}

static const struct {
    CUresult code;
    const char *name, *text;
} ERRORS[STATUS_COUNT] = {
    [OK] = ERROR(CUDA_SUCCESS, "no error"),
    [INVALID_VALUE] = ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    [OUT_OF_MEMORY] = ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    [NOT_INITIALISED] = ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    [NO_DEVICE] = ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    [INVALID_DEVICE] = ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    [INVALID_IMAGE] = ERROR(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid"),
    [INVALID_CONTEXT] = ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    [WRONG_ARCHITECTURE] = ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image is available for the device"),
    [INVALID_HANDLE] = ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    [INVALID_PITCH] = ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    [NOT_FOUND] = ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    [NOT_READY] = ERROR(CUDA_ERROR_NOT_READY, "device not ready"),
    [UNSUPPORTED_LIMIT] = ERROR(CUDA_ERROR_UNSUPPORTED_LIMIT, "limit is not supported on this architecture"),
    [PEER_UNSUPPORTED] = ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "peer access is not supported"),
    [PEER_ALREADY_ENABLED] = ERROR(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    [ALREADY_REGISTERED] = ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the memory range is already mapped"),
    [NOT_REGISTERED] = ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "pointer is not to a registered memory region"),
    [BLOCK_TOO_LARGE] = ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    [GRID_TOO_LARGE] = ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    [NO_PCIE_ATOMICS] = ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    [UNSUPPORTED] = ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    [INVALID_CLUSTER] = ERROR(CUDA_ERROR_INVALID_CLUSTER_SIZE, "cluster misconfiguration"),
    [COOPERATIVE_TOO_LARGE] = ERROR(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "too many blocks in cooperative launch"),
    [ILLEGAL_ADDRESS] = ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    [KERNEL_TRAPPED] = ERROR(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    [INJECTED] = ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};

CUresult convert_status(Status status) { return ERRORS[status].code; }

static CUresult get_error_text(CUresult code, bool by_name, const char **text) {
    *text = NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(ERRORS) && !*text; i++)
        if (ERRORS[i].code == code)
            *text = by_name ? ERRORS[i].name : ERRORS[i].text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name) { return get_error_text(code, true, name); }

CUresult cuGetErrorString(CUresult code, const char **text) { return get_error_text(code, false, text); }
