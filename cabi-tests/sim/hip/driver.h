// Shared by the parts of the simulated HIP library.
#pragma once

#include "image.h"
#include <hip/hip_runtime_api.h>

hipError_t convert_status(Status status);

// Every HIP call initialises the library, and makes device 0 current on a thread that has none.
Status ensure_initialised(void);
#define HIP_CALL(body) convert_status(DRIVER_CALL(ensure_initialised() ?: (body)))

enum { DEFAULT_HIP_VERSION = 60342134 };

Status read_extra(const Kernel *kernel, void **extra, Launch *launch); // also applies HIP's own limits
const char *get_target_id(void); // such as gfx90a:sramecc+:xnack-
Status read_code_object(const void *elf, Image *image);
