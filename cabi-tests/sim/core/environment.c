// Validates the state that the OpenMP device runtime reads. A host build uses libomp, and would not detect its absence.
#include "image.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

typedef struct {
    uint64_t host, device;
} IndirectCall;

typedef struct {
    uint32_t debug, device_count, device_number, dynamic_shared;
    uint64_t clock_rate;
    const IndirectCall *indirect_calls;
    uint64_t indirect_call_count, parallelism;
} DeviceEnvironment;

typedef struct {
    uint8_t state_machine, nested, mode;
    int32_t min_threads, max_threads, min_teams, max_teams, reduction_size, reduction_slots;
} KernelEnvironment;

typedef struct {
    uint32_t counters[2];
    char *reduction_buffer;
} LaunchEnvironment;

typedef struct {
    char *start;
    size_t size;
} MemoryPool;

static bool read_global(const Module *module, const char *name, void *value, size_t size) {
    const Symbol *symbol = image_find_symbol(&module->image, name);
    if (symbol && symbol->size >= size)
        memcpy(value, symbol->address, size);
    return symbol && symbol->size >= size;
}

void check_device_environment(const Kernel *kernel) {
    DeviceEnvironment contents;
    if (!read_global(kernel->module, "__omp_rtl_device_environment", &contents, sizeof contents))
        return;
    if (contents.device_number >= contents.device_count)
        report_misuse("%s runs with a device environment that specifies device %u of %u", kernel->name,
                      contents.device_number, contents.device_count);
    if (vendor.clock_rate && contents.clock_rate != vendor.clock_rate)
        report_misuse("the device environment has the clock rate %lu, expected %lu", contents.clock_rate,
                      vendor.clock_rate);
    if (contents.parallelism == 0)
        report_misuse("the device environment has a hardware parallelism of 0");
    size_t table_size = contents.indirect_call_count * sizeof(IndirectCall);
    if (table_size && !memory_is_on_device(kernel->module->device, contents.indirect_calls, table_size))
        report_misuse("the device environment's table of indirect calls is not in the device's memory");
    for (size_t i = 1; i < contents.indirect_call_count; i++)
        if (contents.indirect_calls[i - 1].host > contents.indirect_calls[i].host)
            report_misuse("the device environment's table of indirect calls is not sorted");
}

// `list_name` is "init" or "fini". The list must contain each `__<list_name>_array_object_*_<priority>` once, sorted by
// priority.
void check_init_fini_list(const Kernel *kernel, const char *list_name) {
    const Image *image = &kernel->module->image;
    const Symbol **start = NULL, **end = NULL;
    char name[32];
    sprintf(name, "__%s_array_start", list_name);
    read_global(kernel->module, name, &start, sizeof start);
    sprintf(name, "__%s_array_end", list_name);
    read_global(kernel->module, name, &end, sizeof end);
    if (start != end && !memory_is_on_device(kernel->module->device, start, (end - start) * sizeof *start))
        report_misuse("the %s list is not in the device's memory", list_name);

    long listed_count = 0, priority = 0;
    sprintf(name, "__%s_array_object_", list_name);
    for (const Symbol *symbol = image->symbols; symbol < image->symbols + image->symbol_count; symbol++) {
        if (strncmp(symbol->name, name, strlen(name)) != 0)
            continue;
        const Symbol **entry = start;
        while (entry < end && *entry != symbol)
            entry++;
        if (entry == end)
            report_misuse("the %s list lacks %s", list_name, symbol->name);
        listed_count++;
    }
    if (listed_count != end - start)
        report_misuse("the %s list has %ld entries for %ld functions", list_name, end - start, listed_count);
    for (const Symbol **entry = start; entry < end; entry++) {
        long previous = priority;
        if ((priority = atol(strrchr((*entry)->name, '_') + 1)) < previous)
            report_misuse("the %s list is not sorted by priority", list_name);
    }
}

bool kernel_reduces_across_teams(const Kernel *kernel) {
    const KernelEnvironment *kernel_environment = (const KernelEnvironment *)kernel->environment;
    return kernel_environment && kernel_environment->reduction_size > 0 &&
           (kernel->has_clang_23_environments || kernel_environment->reduction_slots > 0);
}

// Overwrites the reduction buffer and leaves the counters at zero, like a real reduction.
void use_launch_environment(const Kernel *kernel, const char *environment, size_t teams) {
    const KernelEnvironment *kernel_environment = (const KernelEnvironment *)kernel->environment;
    const Device *device = kernel->module->device;
    LaunchEnvironment contents;
    if ((uintptr_t)environment % 8 || !memory_is_on_device(device, environment, sizeof contents))
        report_misuse("the launch environment %p of %s is not aligned memory of the device", environment, kernel->name);
    memcpy(&contents, environment, sizeof contents);
    size_t slot_count = MIN(teams, (size_t)kernel_environment->reduction_slots);
    // Clang 23's has the buffer at offset 0 and one counter at 16, and each team has its own slot.
    if (kernel->has_clang_23_environments) {
        contents = (LaunchEnvironment){{*(const uint32_t *)(environment + 16)}, *(char *const *)environment};
        slot_count = teams;
    }
    if (contents.counters[0] || contents.counters[1])
        report_misuse("the counters in the launch environment of %s are not zero", kernel->name);
    size_t size = kernel_environment->reduction_size * slot_count;
    if ((uintptr_t)contents.reduction_buffer % 8 || !memory_is_on_device(device, contents.reduction_buffer, size))
        report_misuse("the reduction buffer of %s is not %zu aligned bytes of the device's memory", kernel->name, size);
    if (contents.reduction_buffer < environment + sizeof contents && environment < contents.reduction_buffer + size)
        report_misuse("the reduction buffer of %s overlaps its launch environment", kernel->name);
    memset(contents.reduction_buffer, 0xEE, size);
}

// Returns the size of the heap that the kernel's `malloc` uses.
size_t use_heap(const Kernel *kernel) {
    Device *device = kernel->module->device;
    bool allocates = host_build_imports(kernel->module->host_build, "malloc");
    device->heap_in_use |= allocates;
    MemoryPool pool;
    if (!vendor.malloc_uses_pool || !read_global(kernel->module, "__omp_rtl_device_memory_pool", &pool, sizeof pool))
        return device->heap_size;
    if ((allocates || pool.size) && !memory_is_on_device(device, pool.start, pool.size))
        report_misuse("the memory pool for malloc in %s is not in the device's memory", kernel->name);
    return pool.size;
}
