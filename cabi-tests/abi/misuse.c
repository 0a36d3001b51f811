// Each case misuses the runtime in one way. Cases for routines with an error return check it and continue.
#include "../support/cases.h"

#include <omp.h>
#include <omptarget.h>

static int first[100], second[100];
static char kernel_key;

static void register_image(const void *start, size_t size) {
    static __tgt_device_image image;
    static __tgt_bin_desc descriptor = {1, &image};
    image = (__tgt_device_image){start, (const char *)start + size};
    __tgt_register_lib(&descriptor);
}

// Reads this executable, as a sample ELF file.
static char *read_own_executable(size_t *size) {
    static char bytes[1 << 20];
    FILE *file = fopen("/proc/self/exe", "rb");
    *size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    return bytes;
}

CASE(null_descriptor) { __tgt_register_lib(NULL); }

CASE(negative_image_count) { __tgt_register_lib(&(__tgt_bin_desc){-1}); }

CASE(null_image_array) { __tgt_register_lib(&(__tgt_bin_desc){2}); }

CASE(reversed_image_bounds) { register_image(second + 50, -8); }

CASE(ragged_entry_table) { __tgt_register_lib(&(__tgt_bin_desc){0, NULL, first, first + 11}); }

CASE(unknown_descriptor) { __tgt_unregister_lib(&(__tgt_bin_desc){0}); }

CASE(garbage_image) { register_image("hello, world", 12); }

CASE(truncated_image) {
    size_t size;
    char *bytes = read_own_executable(&size);
    register_image(bytes, size / 2);
}

CASE(truncated_container) { register_image((uint64_t[]){0x1ad10ff10, 4096, 32, 40}, 32); }

CASE(newer_container) { register_image((uint64_t[]){0x9ad10ff10, 32, 32, 40}, 32); }

CASE(unknown_kernel) { __tgt_target_kernel(NULL, -1, -1, 0, &kernel_key, &(KernelArgsTy){3}); }

CASE(unknown_kernel_arguments_version) { __tgt_target_kernel(NULL, -1, -1, 0, &kernel_key, &(KernelArgsTy){99}); }

CASE(null_kernel_arguments) { __tgt_target_kernel(NULL, -1, -1, 0, &kernel_key, NULL); }

CASE(negative_argument_count) { __tgt_target_data_begin(-1, -3, NULL, NULL, NULL, NULL); }

CASE(null_argument_arrays) { __tgt_target_data_begin(-1, 1, NULL, NULL, NULL, NULL); }

CASE(disagreeing_requirements) {
    __tgt_register_requires(OMPTARGET_REQUIRES_NONE);
    __tgt_register_requires(OMPTARGET_REQUIRES_UNIFIED_SHARED_MEMORY);
}

CASE(double_free) {
    void *block = omp_target_alloc(64, 0);
    omp_target_free(block, 0);
    omp_target_free(block, 0);
}

CASE(foreign_free) { omp_target_free(first, 0); }

CASE(free_on_another_device) { omp_target_free(omp_target_alloc(64, 1), 0); }

CASE(absent_on_entry) {
#pragma omp target map(present, tofrom : first)
    first[0] = 1;
}

CASE(absent_on_exit) {
#pragma omp target exit data map(present, from : first)
}

CASE(absent_on_update) {
#pragma omp target update to(present : first)
}

CASE(extension) {
    int *alias = first;
#pragma omp target enter data map(to : first[0 : 10])
#pragma omp target enter data map(to : alias[5 : 20])
}

CASE(straddling_exit) {
#pragma omp target enter data map(to : first[10 : 10])
    first[12] = 1;
#pragma omp target exit data map(from : first[0 : 15])
    CHECK(first[12] == 1 && omp_target_is_present(&first[10], 0));
}

CASE(straddling_exit_of_present_data) {
#pragma omp target enter data map(to : first[10 : 10])
#pragma omp target exit data map(present, from : first[0 : 15])
}

CASE(null_section) {
    int *missing = NULL;
#pragma omp target enter data map(to : missing[0 : 10])
}

CASE(negative_size) {
    volatile int count = -5;
#pragma omp target enter data map(to : first[0 : count])
}

CASE(out_of_memory) {
    char *huge = malloc(1);
    volatile size_t size = (size_t)1 << 46;
#pragma omp target enter data map(to : first, second[0 : 7])
#pragma omp target enter data map(alloc : huge[0 : size])
}

CASE(lost_section_start) {
    static int grid[8][6];
    volatile int step = 2;
#pragma omp target data map(grid)
    {
#pragma omp target update to(grid[1 : 4 : step][0 : 2])
    }
}

CASE(device_out_of_range) {
#pragma omp target device(17)
    first[0] = 1;
}

CASE(routine_device_out_of_range) {
    CHECK(omp_target_alloc(8, 17) == NULL);
    CHECK(omp_target_memcpy(first, second, 4, 0, 0, -7, 0) != 0);
}

CASE(oversized_allocation) {
    CHECK(omp_target_alloc(-1, 0) == NULL);
    CHECK(omp_target_alloc((size_t)1 << 46, 0) == NULL);
    CHECK(omp_target_alloc(8, 0) != NULL);
}

CASE(bad_copy) {
    int host = omp_get_initial_device();
    CHECK(omp_target_memcpy(NULL, second, 4, 0, 0, 0, host) != 0);
    CHECK(omp_target_memcpy(first, second, -4, 0, 0, host, host) != 0);
    size_t volume[] = {2, 11}, origin[] = {0, 0}, sizes[] = {10, 10};
    CHECK(omp_target_memcpy_rect(first, second, 4, 2, volume, origin, origin, sizes, sizes, host, host) != 0);
    CHECK(omp_target_memcpy_async(first, second, 4, 0, 0, host, host, -1, NULL) != 0);
}

CASE(bad_association) {
#pragma omp target enter data map(to : first)
    CHECK(omp_target_associate_ptr(first + 50, omp_target_alloc(400, 0), 400, 0, 0) != 0);
    CHECK(omp_target_disassociate_ptr(first, 0) != 0);
    CHECK(omp_target_is_present(first, 0));
}

CASE(held_association) {
    omp_target_associate_ptr(first, omp_target_alloc(400, 0), 400, 0, 0);
#pragma omp target data map(ompx_hold, alloc : first)
    CHECK(omp_target_disassociate_ptr(first, 0) != 0);
    CHECK(omp_target_disassociate_ptr(first, 0) == 0);
}

CASE(stale_interop_object) {
    omp_interop_t object = omp_interop_none;
#pragma omp interop init(targetsync : object)
    omp_interop_t copy = object;
#pragma omp interop destroy(object)
#pragma omp interop use(copy)
}

CASE(llvm_record_and_replay) { CHECK(__tgt_activate_record_replay() != 0 && __tgt_target_kernel_replay() != 0); }
