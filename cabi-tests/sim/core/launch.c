// Kernel launches: limits and parameters are checked at the call, the environments when the kernel runs.
#include "image.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { REGISTER_WORDS = 6 };

typedef struct PendingLaunch {
    Work work;
    const Kernel *kernel;
    const Stream *stream;
    Launch launch;
    struct PendingLaunch *next_reduction;
    char *packed; // the parameters at their offsets, for a kernel that runs once for each block
    uint64_t words[];
} PendingLaunch;

static PendingLaunch *pending_reductions;

// A large struct is passed on the stack like additional arguments, and a callee ignores excess arguments.
typedef struct {
    uint64_t words[MAX_PARAMETERS - REGISTER_WORDS];
} StackWords;
typedef void HostFunction(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, StackWords);

static void call_host_function(void *argument) {
    const PendingLaunch *pending = argument;
    if (pending->packed)
        return grid_run(pending->kernel, &pending->launch, pending->packed);
    struct {
        uint64_t registers[REGISTER_WORDS];
        StackWords stack;
    } arguments = {0};
    memcpy(&arguments, pending->words, pending->kernel->parameter_count * sizeof(uint64_t));
    HostFunction *function = pending->kernel->host_function;
    // Clang 23's host build takes one array of pointers to its arguments.
    const uint64_t *pointers[pending->kernel->parameter_count + 1];
    for (unsigned i = 0; i < pending->kernel->parameter_count; i++)
        pointers[i] = &pending->words[i];
    if (pending->kernel->has_clang_23_environments)
        arguments.registers[0] = (uintptr_t)pointers;
    if (function)
        function(arguments.registers[0], arguments.registers[1], arguments.registers[2], arguments.registers[3],
                 arguments.registers[4], arguments.registers[5], arguments.stack);
}

static void run_constructors(void *host_build) { host_build_run_constructors(host_build); }

static void run_destructors(void *host_build) { host_build_run_destructors(host_build); }

static void run_init_or_fini(const Kernel *kernel) {
    Module *module = kernel->module;
    bool is_constructor = strcmp(kernel->name, vendor.constructor_kernel) == 0;
    if (kernel->is_run_by_loader && is_constructor)
        report_misuse("%s is launched, but the driver runs it itself", kernel->name);
    if (is_constructor ? module->constructed : module->destructed)
        report_misuse("%s runs twice", kernel->name);
    if (!is_constructor && !module->constructed)
        report_misuse("the destructors run before the constructors");
    if (vendor.uses_function_lists)
        check_init_fini_list(kernel, is_constructor ? "init" : "fini");
    faults_call_kernel(module->device, is_constructor ? run_constructors : run_destructors, module->host_build);
    *(is_constructor ? &module->constructed : &module->destructed) = true;
}

// Device addresses are marked with "@", since they differ from run to run.
static void log_launch(const PendingLaunch *pending, size_t heap_size) {
    if (!is_log_enabled())
        return;
    const Kernel *kernel = pending->kernel;
    const Device *device = kernel->module->device;
    const unsigned *grid = pending->launch.grid, *block = pending->launch.block;
    char words[kernel->parameter_count * 24 + 1], *end = words;
    *end = 0;
    for (unsigned i = 0; i < kernel->parameter_count; i++) {
        const void *address = (const void *)pending->words[i];
        bool on_device = arena_is_device_address(address) || memory_find(address);
        end += sprintf(end, "%s%s%lx", i ? "," : "", on_device ? "@" : "", pending->words[i]);
    }
    log_line("  kernel device=%d name=%s grid=%ux%ux%u block=%ux%ux%u shared=%u stack=%zu heap=%zu arguments=%s",
             device->ordinal, kernel->name, grid[0], grid[1], grid[2], block[0], block[1], block[2],
             pending->launch.shared_bytes, device->stack_size, heap_size, words);
    const unsigned *cluster = pending->launch.cluster;
    if (cluster[0] || pending->launch.cooperative)
        log_line("  scheduled cluster=%ux%ux%u cooperative=%d", cluster[0], cluster[1], cluster[2],
                 pending->launch.cooperative);
}

static const char *get_launch_environment(const PendingLaunch *pending) {
    const Kernel *kernel = pending->kernel;
    return (const char *)pending->words[kernel->has_clang_23_environments ? kernel->parameter_count - 1 : 0];
}

// Hardware could run reductions on two streams concurrently, even if the simulator serializes them.
static void register_reduction(PendingLaunch *pending) {
    for (const PendingLaunch *other = pending_reductions; other; other = other->next_reduction)
        if (other->stream != pending->stream && get_launch_environment(other) == get_launch_environment(pending))
            report_misuse("reductions on two streams share the launch environment %p", get_launch_environment(other));
    pending->next_reduction = pending_reductions;
    pending_reductions = pending;
}

static void unregister_reduction(const PendingLaunch *pending) {
    PendingLaunch **link = &pending_reductions;
    while (*link != pending)
        link = &(*link)->next_reduction;
    *link = pending->next_reduction;
}

static void run_region(PendingLaunch *pending) {
    const Kernel *kernel = pending->kernel;
    const unsigned *grid = pending->launch.grid;
    if (!kernel->module->constructed || kernel->module->destructed)
        report_misuse("%s runs %s", kernel->name,
                      kernel->module->destructed ? "after the destructors" : "before the constructors");
    if (!pending->packed)
        check_device_environment(kernel);
    log_launch(pending, use_heap(kernel));
    clock_add_kernel(grid[0], pending->launch.block[0]);
    if (kernel_reduces_across_teams(kernel))
        use_launch_environment(kernel, get_launch_environment(pending), (size_t)grid[0] * grid[1] * grid[2]);
    faults_call_kernel(kernel->module->device, call_host_function, pending);
    if (kernel_reduces_across_teams(kernel))
        unregister_reduction(pending);
}

static void run_kernel(Work *work) {
    PendingLaunch *pending = (PendingLaunch *)work;
    if (kernel_is_init_or_fini(pending->kernel)) {
        log_launch(pending, 0);
        run_init_or_fini(pending->kernel);
    } else {
        run_region(pending);
    }
    free(pending->packed);
    pending->kernel->module->pending_launches--;
}

static Status check_limits(const Kernel *kernel, const Launch *launch) {
    const unsigned *grid = launch->grid, *block = launch->block;
    uint64_t threads = (uint64_t)block[0] * block[1] * block[2];
    if (!grid[0] || !grid[1] || !grid[2] || grid[0] > INT32_MAX || grid[1] > UINT16_MAX || grid[2] > UINT16_MAX)
        return INVALID_VALUE;
    if (threads == 0 || threads > 1024 || launch->shared_bytes > kernel->max_dynamic_shared)
        return INVALID_VALUE;
    if (kernel_is_init_or_fini(kernel) && threads * grid[0] * grid[1] * grid[2] != 1)
        report_misuse("%s is launched with more than one thread", kernel->name);
    return threads > kernel->max_threads ? BLOCK_TOO_LARGE : OK;
}

size_t kernel_get_parameter_bytes(const Kernel *kernel) {
    const Parameter *last = kernel->parameter_count ? &kernel->parameters[kernel->parameter_count - 1] : NULL;
    return last ? last->offset + last->size : 0;
}

static Status check_parameters(const Kernel *kernel, const Launch *launch) {
    size_t expected = kernel_get_parameter_bytes(kernel);
    if (launch->parameters)
        return launch->buffer ? INVALID_VALUE : OK;
    if (launch->buffer_size != expected)
        report_misuse("%s takes %zu bytes of parameters, but is given %zu", kernel->name, expected,
                      launch->buffer_size);
    return launch->buffer || !expected ? OK : INVALID_VALUE;
}

Status check_launch(const Kernel *kernel, const Launch *launch) {
    return check_limits(kernel, launch) ?: check_scheduling(launch) ?: check_parameters(kernel, launch);
}

Status launch_kernel(Kernel *kernel, const Launch *launch, Stream *stream) {
    TRY(stream_resolve(&stream));
    if (!kernel || kernel->module->device != stream_get_device(stream))
        return INVALID_HANDLE;
    TRY(check_launch(kernel, launch));

    PendingLaunch *pending = allocate_zeroed(sizeof *pending + (kernel->parameter_count + 1) * sizeof(uint64_t));
    *pending = (PendingLaunch){{.run = run_kernel, .is_kernel = true}, kernel, stream, *launch, NULL, NULL};
    if (kernel_runs_per_block(kernel)) {
        size_t size = (kernel_get_parameter_bytes(kernel) / 64 + 2) * 64;
        pending->packed = memset(aligned_alloc(64, size), 0xEE, size);
    }
    for (unsigned i = 0, shift = 0; i < kernel->parameter_count; i++) {
        Parameter parameter = kernel->parameters[i];
        // ptxas aligns a tensor map within sm_90's constant bank, where parameters start at 0x210. The host build has
        // no such offset.
        if (parameter.size == 128 && parameter.offset % 64 == 48)
            shift = 16;
        const void *value = launch->parameters ? launch->parameters[i] : launch->buffer + parameter.offset;
        if (pending->packed)
            memcpy(pending->packed + parameter.offset + shift, value, parameter.size);
        else if (parameter.size > sizeof(uint64_t))
            report_misuse("a parameter of %u bytes in %s exceeds the host build's limit of 8", parameter.size,
                          kernel->name);
        memcpy(&pending->words[i], value, MIN(parameter.size, sizeof(uint64_t)));
    }
    if (kernel_reduces_across_teams(kernel))
        register_reduction(pending);
    kernel->module->pending_launches++;
    stream_enqueue(stream, &pending->work);
    return OK;
}
