// Host helpers shared by the examples: status checks and kernel loading.
#pragma once

#include <offramp.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ARGUMENTS(array) .arguments = (array), .argument_count = COUNT(array)

static inline void check_status(int status) {
    if (status != OFFRAMP_OK) {
        fprintf(stderr, "%s\n", offramp_last_error());
        exit(1);
    }
}

// Loads the file PROGRAM.image.
static inline const offramp_module *load_kernels_on_device(int device) {
    extern char *program_invocation_name;
    static char image[1 << 20], path[4096];
    snprintf(path, sizeof path, "%s.image", program_invocation_name);
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    size_t size = fread(image, 1, sizeof image, file);
    fclose(file);
    const offramp_module *module;
    check_status(offramp_module_load(device, image, size, &module));
    return module;
}

static inline const offramp_module *load_kernels(void) { return load_kernels_on_device(OFFRAMP_ANY_DEVICE); }

static inline const offramp_kernel *get_kernel(const offramp_module *module, const char *name) {
    const offramp_kernel *kernel;
    check_status(offramp_module_kernel(module, name, &kernel));
    return kernel;
}

static inline void *get_global(const offramp_module *module, const char *name) {
    void *address;
    check_status(offramp_module_global(module, name, &address, NULL));
    return address;
}
