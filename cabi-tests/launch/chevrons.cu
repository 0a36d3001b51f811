// CUDA-style launches, built with -foffload-via-llvm. Compiled as C with KERNELS, this is the kernels' host build.
typedef struct {
    char tag;
    double weight;
    short count;
} Mixed;

#ifdef KERNELS
#include "kernel.h"
#define BLOCK_INDEX (BLOCK(0) + BLOCKS(0) * BLOCK(1))
#define DEVICE
#else
#include "../sim/offramp_sim.h"
#include <dlfcn.h>
#include <omptarget.h>
#include <stdio.h>
#ifdef __CUDA_ARCH__
#define BLOCK_INDEX (__nvvm_read_ptx_sreg_ctaid_x() + __nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_ctaid_y())
#else
#define BLOCK_INDEX 0
#endif
#define DEVICE __device__
#endif

DEVICE int flags;

#ifdef KERNELS
KERNEL(mix_arguments, (char, a), (int *, out), (short, b), (Mixed, mixed), (float, last))
#else
extern "C" __global__ void mix_arguments(char a, int *out, short b, Mixed mixed, float last)
#endif
{
    out[BLOCK_INDEX] = BLOCK_INDEX + a + b + mixed.tag + mixed.weight + mixed.count + last + flags;
}

// With one-byte parameters, the two forms of the parameter block begin with the same number.
#ifdef KERNELS
KERNEL(set_flags, (char, low), (char, high))
#else
extern "C" __global__ void set_flags(char low, char high)
#endif
{
    flags = low + 256 * high;
}

#ifdef KERNELS
KERNEL(append_digit, (int *, digits), (int, digit))
#else
extern "C" __global__ void append_digit(int *digits, int digit)
#endif
{
    *digits = *digits * 10 + digit;
}

#ifndef KERNELS
static int *out;

#define DRIVER(name, type) ((type)dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))

// While the simulator's kernels are paused, a launch that waits never returns.
static void pause_kernels(int is_paused) {
    if (auto pause = DRIVER("offramp_sim_pause_kernels", decltype(&offramp_sim_pause_kernels)))
        pause(is_paused);
}

// Launches return at once, and the runtime's and the driver's copies follow them.
static bool check_asynchronous_launches(void) {
    int *digits = (int *)omp_target_alloc(sizeof(int), 0), values[3] = {1}, host = omp_get_initial_device();
    void *stream;
    auto download = DRIVER("cuMemcpyDtoHAsync_v2", int (*)(void *, void *, size_t, void *));
    auto synchronize = DRIVER("cuStreamSynchronize", int (*)(void *));
    omp_target_memcpy(digits, values, sizeof(int), 0, 0, 0, host);
    DRIVER("cuStreamCreate", int (*)(void **, unsigned))(&stream, 1);
    for (int round = 0; round < 3; round++) {
        void *current = round == 1 ? stream : nullptr;
        pause_kernels(1);
        append_digit<<<1, 1, 0, current>>>(digits, 2 + round);
        append_digit<<<1, 1, 0, current>>>(digits, 0);
        pause_kernels(0);
        if (round == 0)
            omp_target_memcpy(&values[round], digits, sizeof(int), 0, 0, host, 0);
        else
            download(&values[round], digits, sizeof(int), current), synchronize(current);
    }
    append_digit<<<1, 1, 0, stream>>>(digits, 5);
    int last = 0;
    omp_target_memcpy(&last, digits, sizeof(int), 0, 0, host, 0);
    append_digit<<<1, 1, 0, stream>>>(digits, 6);
    omp_target_free(digits, 0);
    auto count_pending = DRIVER("offramp_sim_count_pending_work", decltype(&offramp_sim_count_pending_work));
    if (values[0] == 120 && values[1] == 12030 && values[2] == 1203040 && last == 12030405 &&
        !(count_pending && count_pending()))
        return true;
    return fprintf(stderr, "the copies are %d, %d, %d and %d\n", values[0], values[1], values[2], last), false;
}

static float launch_in_an_argument(void) {
    set_flags<<<1, 1>>>(1, 2);
    return 600000;
}

static bool check_output(int count, int base) {
    for (int i = 0; i < 8; i++)
        if (out[i] != (i < count ? base + i : 0))
            return fprintf(stderr, "out[%d] is %d\n", i, out[i]), false;
    return true;
}

// The launch has returned by the time that its kernel faults.
static void copy_after_a_fault(void) {
    int *digits = (int *)omp_target_alloc(sizeof(int), 0), value;
    append_digit<<<1, 1>>>((int *)8, 1);
    omp_target_memcpy(&value, digits, sizeof value, 0, 0, omp_get_initial_device(), 0);
}

int main(int argc, char **argv) {
    if (argc > 1 && __builtin_strcmp(argv[1], "fault") == 0)
        return copy_after_a_fault(), 0;
    if (!check_asynchronous_launches())
        return 1;
    // From here on the program can read results in place, so a launch on the default stream waits.
    out = (int *)llvm_omp_target_alloc_shared(8 * sizeof(int), 0);
    __builtin_memset(out, 0, 8 * sizeof(int));
    dim3 grid(3);
    grid.y = 2;
    mix_arguments<<<grid, 1, 60000>>>(1, out, 20, Mixed{3, 4000, 5000}, launch_in_an_argument());
    if (!check_output(6, 609024 + 513))
        return 1;
    if (argc > 1) {
        mix_arguments<<<1, 5000>>>(0, out, 0, Mixed{}, 0);
        return !check_output(6, 609024 + 513);
    }

    // The same kernel through __tgt_target_kernel: by pointers, cooperative, and without shared memory that cannot fit.
    char a = 0;
    short b = 0;
    Mixed mixed = {};
    float last = 100;
    void *pointers[] = {&a, &out, &b, &mixed, &last};
    KernelArgsTy arguments = {.version = 4, .num_args = 5, .pointers = pointers, .num_teams = {7}, .thread_limit = {1}};
    arguments.flags = OMPTARGET_KERNEL_IS_PTR_ARGS | OMPTARGET_KERNEL_COOPERATIVE | OMPTARGET_KERNEL_STRICT_BLOCKS |
                      OMPTARGET_KERNEL_SHARED_FALLBACK_NULL;
    arguments.dynamic_shared_bytes = 1 << 20;
    if (__tgt_target_kernel(0, 0, 7, 1, (void *)mix_arguments, &arguments) || !check_output(7, 613))
        return 1;

    KernelLaunchParamsTy block = {5, pointers};
    arguments = {.version = 4, .pointers = (void **)&block, .flags = OMPTARGET_KERNEL_IS_CUDA, .num_teams = {8}};
    last = 200;
    return __tgt_target_kernel(0, 0, 8, 1, (void *)mix_arguments, &arguments) || !check_output(8, 713);
}
#endif
