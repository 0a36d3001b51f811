// Mocks the runtime, and reads the compiler's actual arguments through the structs of omptarget.h.
#include "../support/cases.h"

#include <elf.h>
#include <omptarget.h>

#if __clang_major__ >= 20
typedef __tgt_offload_entry entry;
#else
typedef __tgt_short_offload_entry entry;
#endif

#pragma omp declare target
double table[5] = {1};
#pragma omp end declare target

static const __tgt_bin_desc *descriptor;
static const void *launched_key;
static const char *launch_location;
static KernelArgsTy launch_arguments;
static struct {
    void *base, *begin;
    int64_t size, type;
    const char *name;
} first_item;
static __tgt_target_non_contig section[3];

void __tgt_register_lib(const __tgt_bin_desc *registered) { descriptor = registered; }

void __tgt_unregister_lib(const __tgt_bin_desc *registered) {}

int32_t __tgt_target_kernel(const ident_t *location, int64_t device, int32_t teams, int32_t threads, const void *key,
                            const KernelArgsTy *arguments) {
    launched_key = key;
    launch_location = location->source;
    launch_arguments = *arguments;
    first_item.base = arguments->base_pointers[0];
    first_item.begin = arguments->pointers[0];
    first_item.size = arguments->sizes[0];
    first_item.type = arguments->types[0];
    first_item.name = arguments->names[0];
    return 0;
}

void __tgt_target_data_update_mapper(const ident_t *location, int64_t device, int32_t count, void **bases,
                                     void *const *begins, const int64_t *sizes, const int64_t *types,
                                     const char *const *names, const void *const *mappers) {
    if (types[0] & OMPTARGET_MAP_NON_CONTIG)
        memcpy(section, begins[0], sizeof section);
}

static const entry *find_entry(const void *address) {
    for (const entry *candidate = descriptor->host_entries_begin; candidate != descriptor->host_entries_end;
         candidate++)
        if (candidate->address == address)
            return candidate;
    abort();
}

static int values[100];

static void launch_kernel(void) {
#pragma omp target teams distribute parallel for num_teams(7) thread_limit(48) map(always, from : values[10 : 77])
    for (int i = 10; i < 87; i++)
        values[i] = table[0];
}

CASE(descriptor_and_entries) {
    CHECK_EQ(descriptor->num_device_images, 1);
    const __tgt_device_image *image = descriptor->device_images;
    CHECK(memcmp(image->image_start, __clang_major__ < 18 ? "\x10\xff\x10\xad" : ELFMAG, 4) == 0);
    CHECK((const char *)image->image_end - (const char *)image->image_start > 1000);
    CHECK(image->entries_begin == descriptor->host_entries_begin && image->entries_end == descriptor->host_entries_end);
    const entry *variable = find_entry(table);
    CHECK(strcmp(variable->name, "table") == 0);
    CHECK_EQ(variable->size, sizeof table);
    CHECK_EQ(variable->flags, 0);
#if __clang_major__ >= 20
    CHECK(variable->reserved == 0 && variable->version == 1 && variable->kind == OMPTARGET_ENTRY_KIND_OPENMP);
#endif
}

CASE(kernel_arguments) {
    launch_kernel();
    CHECK(strstr(find_entry(launched_key)->name, "_launch_kernel_l"));
    CHECK(strstr(launch_location, "emitted.c;launch_kernel;"));
    CHECK_EQ(launch_arguments.version, __clang_major__ >= 23 ? 5 : __clang_major__ >= 19 ? 3 : 2);
    CHECK_EQ(launch_arguments.num_args, __clang_major__ >= 23 ? 2 : 1);
    CHECK_EQ(launch_arguments.trip_count, 77);
    CHECK_EQ(launch_arguments.num_teams[0], 7);
    CHECK_EQ(launch_arguments.thread_limit[0], 48);
    CHECK_EQ(launch_arguments.flags & OMPTARGET_KERNEL_NOWAIT, 0);
    CHECK(first_item.base == values && first_item.begin == values + 10 && strstr(first_item.name, ";values[10:77];"));
    CHECK_EQ(first_item.size, 77 * sizeof(int));
    CHECK_EQ(first_item.type, OMPTARGET_MAP_ALWAYS | OMPTARGET_MAP_FROM | OMPTARGET_MAP_TARGET_PARAM);
}

CASE(flags_and_dynamic_shared_memory) {
#pragma omp target nowait ompx_dyn_cgroup_mem(320) map(values)
    values[0] = 1;
#pragma omp taskwait
    CHECK_EQ(launch_arguments.flags & OMPTARGET_KERNEL_NOWAIT, OMPTARGET_KERNEL_NOWAIT);
    CHECK_EQ(launch_arguments.dynamic_shared_bytes, 320);
}

CASE(strided_section) {
    int grid[4][6];
    (void)grid;
#pragma omp target update to(grid[0 : 3][0 : 2 : 2])
    CHECK(section[0].offset == 0 && section[0].count == 3 && section[0].stride == sizeof grid[0]);
    CHECK(section[1].count == 2 && section[1].stride == 2 * sizeof(int));
    CHECK_EQ(section[2].count * section[2].stride, sizeof(int));
}

#ifdef OMPCC_GPU
// Returns the bytes of the cubin symbol `name` + `suffix`, and checks that its size is `size`.
static const void *find_symbol_bytes(const char *name, const char *suffix, size_t size) {
    const char *file = descriptor->device_images->image_start;
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)file;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(file + header->e_shoff), *symbols = sections;
    while (symbols->sh_type != SHT_SYMTAB)
        symbols++;
    for (size_t i = 0; i < symbols->sh_size / sizeof(Elf64_Sym); i++) {
        const Elf64_Sym *symbol = (const Elf64_Sym *)(file + symbols->sh_offset) + i;
        const char *text = file + sections[symbols->sh_link].sh_offset + symbol->st_name;
        if (strncmp(text, name, strlen(name)) == 0 && strcmp(text + strlen(name), suffix) == 0) {
            CHECK_EQ(symbol->st_size, size);
            return file + sections[symbol->st_shndx].sh_offset + symbol->st_value;
        }
    }
    abort();
}
#endif

static double compute_sum(void) {
    double total = 0;
#pragma omp target teams distribute parallel for thread_limit(48) reduction(+ : total)
    for (int i = 0; i < 100; i++)
        total += i;
    return total;
}

CASE(kernel_environment) {
    compute_sum();
    CHECK_EQ(first_item.size, sizeof(double));
#ifdef OMPCC_GPU
    KernelEnvironmentTy environment;
    memcpy(&environment, find_symbol_bytes(find_entry(launched_key)->name, "_kernel_environment", sizeof environment),
           sizeof environment);
    CHECK_EQ(environment.mode, OMPTARGET_MODE_SPMD);
    CHECK_EQ(environment.max_threads, 48);
    CHECK_EQ(environment.reduction_data_size, sizeof(double));
    CHECK_EQ(environment.reduction_buffer_length, 1024);
    find_symbol_bytes("__omp_rtl_device_environment", "", sizeof(DeviceEnvironmentTy));
#endif
}
