// Shared by the parts of the simulated CUDA driver.
#pragma once

#include "image.h"
#include <cuda.h>

CUresult convert_status(Status status);
#define CUDA_CALL(body) convert_status(DRIVER_CALL(body))

int get_compute_capability(void); // 90 for sm_90
Status check_target(int image_capability, char suffix); // `suffix` is 'a', 'f', or any other for none
Status read_extra(void **extra, Launch *launch);
Status read_launch_attribute(CUlaunchAttributeID id, const CUlaunchAttributeValue *value, Launch *launch);
Status read_cubin(const void *elf, Image *image);
Status read_ptx(const char *text, Image *image);
