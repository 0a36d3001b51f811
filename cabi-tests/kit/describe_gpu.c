// Usage: describe_gpu nvidia|amd. Prints one line each: the first GPU's name, its compute capability as in sm_90 (or
// "gfx9" for AMD), the driver API's version, and the path of the driver library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static const struct driver {
    const char *libraries[4], *initialize, *get_name, *get_version;
} CUDA = {{"libcuda.so.1"}, "cuInit", "cuDeviceGetName", "cuDriverGetVersion"},
  HIP = {{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"}, "hipInit", "hipDeviceGetName",
         "hipRuntimeGetVersion"};

// CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

int main(int argc, char **argv) {
    const struct driver *driver = argc > 1 && strcmp(argv[1], "amd") == 0 ? &HIP : &CUDA;
    void *library = NULL;
    for (const char *const *name = driver->libraries; *name && !library; name++)
        library = dlopen(*name, RTLD_NOW);
    if (!library) {
        fprintf(stderr, "no GPU driver: %s\n", dlerror());
        return 1;
    }
    int (*initialize)(unsigned) = dlsym(library, driver->initialize);
    int (*get_name)(char *, int, int) = dlsym(library, driver->get_name);
    int (*get_version)(int *) = dlsym(library, driver->get_version);
    int (*get_attribute)(int *, int, int) = dlsym(library, "cuDeviceGetAttribute");
    char name[256];
    int version, major, minor;
    int status = initialize(0) ?: get_name(name, sizeof name, 0) ?: get_version(&version);
    if (!status && driver == &CUDA)
        status = get_attribute(&major, CAPABILITY_MAJOR, 0) ?: get_attribute(&minor, CAPABILITY_MINOR, 0);
    if (status) {
        fprintf(stderr, "no GPU: the driver returned error %d\n", status);
        return 1;
    }
    if (driver == &CUDA)
        printf("%s\nsm_%d%d\nCUDA %d.%d\n", name, major, minor, version / 1000, version % 1000 / 10);
    else
        printf("%s\ngfx9\nHIP %d.%d\n", name, version / 10000000, version / 100000 % 100);
    struct link_map *object;
    dlinfo(library, RTLD_DI_LINKMAP, &object);
    puts(object->l_name);
}
