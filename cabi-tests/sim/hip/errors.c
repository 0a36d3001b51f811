// HIP's error codes and messages.
#include "driver.h"

#define ERROR(code, text) {code, #code, text}

static const struct {
    hipError_t code;
    const char *name, *text;
} ERRORS[STATUS_COUNT] = {
    [OK] = ERROR(hipSuccess, "no error"),
    [INVALID_VALUE] = ERROR(hipErrorInvalidValue, "invalid argument"),
    [OUT_OF_MEMORY] = ERROR(hipErrorOutOfMemory, "out of memory"),
    [NOT_INITIALISED] = ERROR(hipErrorNotInitialized, "initialization error"),
    [NO_DEVICE] = ERROR(hipErrorNoDevice, "no ROCm-capable device is detected"),
    [INVALID_DEVICE] = ERROR(hipErrorInvalidDevice, "invalid device ordinal"),
    [INVALID_IMAGE] = ERROR(hipErrorInvalidImage, "device kernel image is invalid"),
    [INVALID_CONTEXT] = ERROR(hipErrorInvalidContext, "invalid device context"),
    [WRONG_ARCHITECTURE] = ERROR(hipErrorNoBinaryForGpu, "no kernel image is available for the device"),
    [INVALID_HANDLE] = ERROR(hipErrorInvalidHandle, "invalid resource handle"),
    [INVALID_PITCH] = ERROR(hipErrorInvalidPitchValue, "invalid pitch argument"),
    [NOT_FOUND] = ERROR(hipErrorNotFound, "named symbol not found"),
    [NOT_READY] = ERROR(hipErrorNotReady, "device not ready"),
    [UNSUPPORTED_LIMIT] = ERROR(hipErrorUnsupportedLimit, "limit is not supported on this architecture"),
    [PEER_UNSUPPORTED] = ERROR(hipErrorInvalidDevice, "invalid device ordinal"),
    [PEER_ALREADY_ENABLED] = ERROR(hipErrorPeerAccessAlreadyEnabled, "peer access is already enabled"),
    [ALREADY_REGISTERED] = ERROR(hipErrorHostMemoryAlreadyRegistered, "the memory range is already mapped"),
    [NOT_REGISTERED] = ERROR(hipErrorHostMemoryNotRegistered, "pointer is not to a registered memory region"),
    [BLOCK_TOO_LARGE] = ERROR(hipErrorLaunchFailure, "unspecified launch failure"),
    [GRID_TOO_LARGE] = ERROR(hipErrorInvalidConfiguration, "invalid configuration argument"),
    [NO_PCIE_ATOMICS] = ERROR(hipErrorIllegalState, "the operation cannot be performed in the present state"),
    [UNSUPPORTED] = ERROR(hipErrorNotSupported, "operation not supported"),
    [INVALID_CLUSTER] = ERROR(hipErrorInvalidValue, "invalid argument"),
    [COOPERATIVE_TOO_LARGE] = ERROR(hipErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch"),
    [ILLEGAL_ADDRESS] = ERROR(hipErrorIllegalAddress, "an illegal memory access was encountered"),
    [KERNEL_TRAPPED] = ERROR(hipErrorLaunchFailure, "unspecified launch failure"),
    [INJECTED] = ERROR(hipErrorUnknown, "unknown error"),
};

// As in ROCm 7 and later, an error persists until it is read.
static __thread hipError_t last_error;

hipError_t convert_status(Status status) {
    if (status != OK && status != NOT_READY)
        last_error = ERRORS[status].code;
    return ERRORS[status].code;
}

hipError_t hipPeekAtLastError(void) { return last_error; }

hipError_t hipGetLastError(void) {
    hipError_t error = last_error;
    last_error = hipSuccess;
    return error;
}

static Status convert_to_status(hipError_t code) {
    Status status = OK;
    while (status < INJECTED && ERRORS[status].code != code)
        status++;
    return status;
}

const char *hipGetErrorName(hipError_t code) { return ERRORS[convert_to_status(code)].name; }

const char *hipGetErrorString(hipError_t code) { return ERRORS[convert_to_status(code)].text; }
