// The kernels and helpers of tasks.c, task_errors.c and plans.c.
#pragma once

typedef struct {
    char tag;
    long *pointer;
} __attribute__((packed)) Unaligned;

typedef struct {
    unsigned char bytes[5000];
} Large;

typedef struct {
    _Alignas(64) unsigned long words[16];
} TensorMap;

#ifdef KERNELS
#include "kernel.h"

int numbers[5];
long seeded = 7;

KERNEL(append_digit, (long *, digits), (int, digit)) { *digits = *digits * 10 + digit; }

KERNEL(add_values, (long *, sum), (const long *, a), (const long *, b)) { *sum = *a + *b; }

KERNEL(set_numbers, (int, a), (int, b), (int, c), (int, begin), (int, end)) {
    numbers[0] = a, numbers[1] = b, numbers[2] = c, numbers[3] = begin, numbers[4] = end;
}

// Each block writes its coordinates to `coordinates`, through the last word of its shared memory.
KERNEL(record_block_coordinates, (int *, coordinates), (unsigned, shared_bytes)) {
    volatile int *last = (volatile int *)(SHARED + shared_bytes) - 1;
    *last = BLOCK(0) + 100 * BLOCK(1) + 10000 * BLOCK(2) + 1;
    coordinates[BLOCK(0) + BLOCKS(0) * (BLOCK(1) + BLOCKS(1) * BLOCK(2))] += *last;
}

KERNEL(fill_scratch, (char *, scratch), (long, bytes), (char **, scratch_address)) {
    for (volatile long i = 0; i < bytes; i++)
        scratch[i] = 1;
    *scratch_address = scratch;
}

KERNEL(add_through_struct, (Unaligned, container)) { *container.pointer += container.tag; }

KERNEL(read_large_value, (char, first), (Large, large), (long *, result)) {
    *result = first + large.bytes[0] + large.bytes[4999];
}

// Terminates only if all blocks run concurrently.
KERNEL(wait_for_all_blocks, (int *, arrivals)) {
    __atomic_fetch_add(arrivals, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(arrivals, __ATOMIC_RELAXED) < (int)BLOCKS(0)) {
    }
}

#ifndef __NVPTX__
#include "../sim/offramp_sim.h"

// The first 4 by 2 tile from column 4 and row 1. NVIDIA's form of this kernel is written in PTX, below.
KERNEL(load_tile, (int *, tile), (TensorMap, map)) {
    const offramp_sim_tensor_map *view = (const void *)&map;
    for (unsigned y = 0; y < view->tile[1]; y++)
        for (unsigned x = 0; x < view->tile[0]; x++)
            *tile++ = ((const int *)(view->address + (1 + y) * view->strides[0]))[4 + x];
}
#else
__asm__(".visible .entry load_tile(.param .u64 tile, .param .align 64 .b8 map[128]) {\n"
        "  .shared .align 128 .b8 destination[32];\n"
        "  .shared .align 8 .b64 barrier;\n"
        "  .reg .b64 %out, %map;\n"
        "  .reg .b32 %x, %y, %v<4>;\n"
        "  .reg .pred %done;\n"
        "  mov.b64 %map, map;\n"
        "  cvta.param.u64 %map, %map;\n"
        "  mov.b32 %x, 4;\n"
        "  mov.b32 %y, 1;\n"
        "  mbarrier.init.shared.b64 [barrier], 1;\n"
        "  fence.proxy.async;\n"
        "  mbarrier.arrive.expect_tx.shared.b64 _, [barrier], 32;\n"
        "  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes\n"
        "    [destination], [%map, {%x, %y}], [barrier];\n"
        "WAIT:\n"
        "  mbarrier.try_wait.parity.shared.b64 %done, [barrier], 0;\n"
        "  @!%done bra WAIT;\n"
        "  ld.param.u64 %out, [tile];\n"
        "  ld.shared.v4.b32 {%v0, %v1, %v2, %v3}, [destination];\n"
        "  st.v4.b32 [%out], {%v0, %v1, %v2, %v3};\n"
        "  ld.shared.v4.b32 {%v0, %v1, %v2, %v3}, [destination+16];\n"
        "  st.v4.b32 [%out+16], {%v0, %v1, %v2, %v3};\n"
        "  ret;\n"
        "}\n");
#endif
#else
#include "../sim/offramp_sim.h"
#include "cases.h"
#include "host.h"
#include <dlfcn.h>

int omp_target_is_present(const void *, int);
int omp_target_memcpy(void *, const void *, size_t, size_t, size_t, int, int);

#define READ_WRITE_BUFFER(variable) OFFRAMP_BUFFER(READ_WRITE, &(variable), sizeof(variable))
#define VALUE_OF(type, ...) OFFRAMP_ARGUMENT(.data = &(type){__VA_ARGS__}, .size = sizeof(type))
#define ARGUMENT_LIST(...)                                                                                             \
    .arguments = (offramp_argument[]){__VA_ARGS__},                                                                    \
    .argument_count = sizeof((offramp_argument[]){__VA_ARGS__}) / sizeof(offramp_argument)
#define TASK(name, ...) OFFRAMP_TASK(.kernel = get_kernel(get_module(), #name), __VA_ARGS__)
#define SUBMIT(...)                                                                                                    \
    offramp_submit((offramp_task[]){__VA_ARGS__}, sizeof((offramp_task[]){__VA_ARGS__}) / sizeof(offramp_task), NULL)
#define APPEND(digits, digit, ...)                                                                                     \
    TASK(append_digit, ARGUMENT_LIST(READ_WRITE_BUFFER(digits), VALUE_OF(int, digit)), __VA_ARGS__)

#define CHECK_REJECTED(call, status, cause) check_rejection(call, OFFRAMP_##status, cause, __LINE__)

static inline void check_rejection(int actual, int expected, const char *cause, int line) {
    check_equal(actual, expected, "the status", line);
    check_equal(!!strstr(offramp_last_error(), cause), 1, offramp_last_error(), line);
}

static inline const offramp_module *get_module(void) {
    static const offramp_module *loaded;
    return loaded ?: (loaded = load_kernels());
}

static inline int get_device(void) {
    int32_t number;
    check_status(offramp_module_device(get_module(), &number));
    return number;
}

static inline offramp_device_properties get_properties(void) {
    offramp_device_properties result = {.struct_size = sizeof result};
    check_status(offramp_device_describe(get_device(), &result));
    return result;
}

static inline int is_gpu(void) { return get_properties().platform != OFFRAMP_PLATFORM_CPU; }

static inline int has_feature(unsigned feature) { return get_properties().features & feature; }

static inline void *find_driver_symbol(const char *name) {
    const char *library = get_properties().platform == OFFRAMP_PLATFORM_CUDA ? "libcuda.so.1" : "libamdhip64.so.6";
    void *handle = is_gpu() ? dlopen(library, RTLD_NOW | RTLD_NOLOAD) : NULL;
    return handle ? dlsym(handle, name) : NULL;
}

#define SIM(name) ((__typeof__(offramp_sim_##name) *)find_driver_symbol("offramp_sim_" #name))

// Excludes the HIP calls that only read or write a thread-local variable.
static inline long count_driver_calls(void) {
    return SIM(count_calls)(NULL) - SIM(count_calls)("hipGetDevice") - SIM(count_calls)("hipSetDevice");
}
#endif
