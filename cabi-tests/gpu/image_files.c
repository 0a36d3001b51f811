// Registers the image files that its arguments name, and launches their kernel. For a GPU or with HOST_BUILD defined,
// compiles to that kernel.
#if defined(__NVPTX__) || defined(__AMDGCN__)
__attribute__((device_kernel, visibility("protected")))
#define HOST_BUILD
#endif
#ifdef HOST_BUILD
void __omp_offloading_triple(void *launch_environment, long *value) { *value *= 3; }
#else
#include "registration.h"
#include <stdio.h>

enum { MAX_IMAGES = 8, MAX_IMAGE_BYTES = 1 << 16 };

static const char key;
static const Entry entry = {&key, "__omp_offloading_triple"};
static char contents[MAX_IMAGES][MAX_IMAGE_BYTES];
static Image images[MAX_IMAGES];
static Descriptor descriptor = {0, images, &entry, &entry + 1};

int main(int argc, char **argv) {
    for (int i = 0; i < argc - 1 && i < MAX_IMAGES; i++) {
        size_t size = fread(contents[i], 1, MAX_IMAGE_BYTES, fopen(argv[i + 1], "r"));
        images[descriptor.image_count++] = (Image){contents[i], contents[i] + size, &entry, &entry + 1};
    }
    long value = 14;
    void *address = &value;
    int64_t size = sizeof value, type = TO_FROM_PARAMETER;
    KernelArguments arguments = {3, 1, &address, &address, &size, &type, .teams = {1}, .threads = {1}};
    __tgt_register_lib(&descriptor);
    return __tgt_target_kernel(0, 0, 1, 1, &key, &arguments) || value != 42;
}
#endif
