// Launches a kernel as a compiler that is not installed would:
//
//   special_kernel IMAGE VERSION FLAGS TEAMS THREADS TRIP_COUNT
//
// For an AMD GPU this compiles to the image, which macros describe, and with HOST_BUILD defined to its host build.
#include <stdint.h>

#ifdef __AMDGCN__
#define EXPORTED __attribute__((used, visibility("protected")))
#define CONSTANT(type, suffix) EXPORTED const type __omp_offloading_kernel##suffix

EXPORTED __attribute__((device_kernel)) void __omp_offloading_kernel(void *first, void *second) {}
CONSTANT(uint8_t, _kernel_environment)[48] = {[2] = ENVIRONMENT_MODE};
#ifdef MODE
CONSTANT(uint8_t, _exec_mode) = MODE;
#endif
#ifdef BLOCK_SIZE
CONSTANT(uint16_t, _wg_size) = BLOCK_SIZE;
#endif
#ifdef HOSTEXEC
EXPORTED const int __needs_host_services = 1;
#endif

#elif defined(HOST_BUILD)
#include <stdio.h>

// Only version 4 passes a launch environment last. Version 3 passes the literal 0 there.
void __omp_offloading_kernel(void *first, const uint32_t *environment) {
    if (environment)
        printf("counters %u %u, shared bytes %u\n", environment[4], environment[5], environment[6]);
}

#else
#include "registration.h"
#include <stdio.h>
#include <stdlib.h>

enum { LITERAL_PARAMETER = 0x120, SHARED_BYTES = 512 };

static const char key;
static const Entry entry = {&key, "__omp_offloading_kernel"};
static char contents[1 << 16];
static Image image = {contents, NULL, &entry, &entry + 1};
static const Descriptor descriptor = {1, &image, &entry, &entry + 1};

int main(int argc, char **argv) {
    image.end = contents + fread(contents, 1, sizeof contents, fopen(argv[1], "r"));
    uint32_t version = atoi(argv[2]), teams = atoi(argv[4]), threads = atoi(argv[5]);
    void *values[2] = {0};
    int64_t sizes[] = {8, 8}, types[] = {LITERAL_PARAMETER, LITERAL_PARAMETER};
    KernelArguments arguments = {version, version - 2, values, values, sizes, types, .trip_count = atol(argv[6]),
                                 atoi(argv[3]), {teams}, {threads}, version == 4 ? SHARED_BYTES : 0};
    __tgt_register_lib(&descriptor);
    return __tgt_target_kernel(0, 0, teams, threads, &key, &arguments);
}
#endif
