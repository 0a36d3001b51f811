// Offloads, then prints the files that back the runtime and the device image, and all other mapped files.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int device_global = 1;
#pragma omp declare target to(device_global)

static void print_mappings(uintptr_t image_address) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096], file[4096];
    for (uintptr_t start, end; fgets(line, sizeof line, maps);)
        if (sscanf(line, "%lx-%lx %*s %*s %*s %*s %[^\n]", &start, &end, file) == 3)
            printf("%s: %s\n", start <= image_address && image_address < end ? "image" : "mapped", file);
}

int main(void) {
    uintptr_t image_address = 0;
#pragma omp target map(from : image_address)
    image_address = (uintptr_t)&device_global;

    // libomp implements these two by looking up the runtime, and must not find an uninitialized LLVM libomptarget.
    printf("devices: %d\n", omp_get_num_devices());
    omp_interop_t object = omp_interop_none;
    int status;
#pragma omp interop init(targetsync : object) device(1)
    printf("interop device: %ld\n", object ? omp_get_interop_int(object, omp_ipr_device_num, &status) : -1);

    Dl_info runtime;
    dladdr(dlsym(RTLD_DEFAULT, "__tgt_target_kernel"), &runtime);
    printf("runtime: %s\n", realpath(runtime.dli_fname, NULL));
    print_mappings(image_address);
}
