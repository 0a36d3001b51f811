// The device memory routines of omp.h, and LLVM's allocators.
#include "../support/cases.h"
#include "../support/device.h"

// Not every omp.h declares these.
#ifndef omp_initial_device
#define omp_initial_device (-1)
#endif
void *omp_target_memset(void *, int, size_t, int);
void *llvm_omp_target_alloc_host(size_t, int), llvm_omp_target_free_host(void *, int);
void *llvm_omp_target_alloc_shared(size_t, int), llvm_omp_target_free_shared(void *, int);
void *llvm_omp_target_alloc_device(size_t, int), llvm_omp_target_free_device(void *, int);
void *llvm_omp_target_lock_mem(void *, size_t, int), llvm_omp_target_unlock_mem(void *, int);

#define DEVICE omp_get_default_device()
#define HOST omp_get_initial_device()

static void add_on_device(int *values, int count, int amount) {
#pragma omp target is_device_ptr(values)
    for (int i = 0; i < count; i++)
        values[i] += amount;
}

CASE(kernel_uses_allocated_memory) {
    int a[100], *block = omp_target_alloc(sizeof a, DEVICE);
    fill_sequence(a, 100, 0);
    CHECK_EQ(copy_to_device(block, a, sizeof a), 0);
    add_on_device(block, 100, 5);
    CHECK_EQ(copy_from_device(a, block, sizeof a), 0);
    CHECK(is_sequence(a, 100, 5));
    omp_target_free(block, DEVICE);
}

CASE(live_blocks_are_aligned_and_do_not_overlap) {
    enum { COUNT = 200 };
    char *blocks[COUNT], bytes[COUNT * 50];
    for (int i = 0; i < COUNT; i++) {
        blocks[i] = omp_target_alloc(i * 50 + 1, DEVICE);
        CHECK_EQ((uintptr_t)blocks[i] % 16, 0);
        copy_to_device(blocks[i], memset(bytes, i, sizeof bytes), i * 50 + 1);
    }
    for (int i = 0; i < COUNT; i++) {
        copy_from_device(bytes, blocks[i], i * 50 + 1);
        CHECK(bytes[0] == (char)i && bytes[i * 50] == (char)i);
        omp_target_free(blocks[i], DEVICE);
    }
}

CASE(nothing_is_allocated_for_zero_bytes) {
    CHECK(omp_target_alloc(0, DEVICE) == NULL);
    omp_target_free(NULL, DEVICE);
}

static void check_host_memory_routines(int host) {
    int a[4] = {1, 2, 3, 4}, *block = omp_target_alloc(sizeof a, host);
    CHECK_EQ(omp_target_memcpy(block, a, sizeof a, 0, 0, host, host), 0);
    CHECK(is_sequence(block, 4, 1));
    CHECK(omp_target_is_present(a, host));
    CHECK(omp_get_mapped_ptr(a, host) == a);
    omp_target_free(block, host);
}

CASE(host_by_its_number) { check_host_memory_routines(HOST); }

CASE(host_as_omp_initial_device) { check_host_memory_routines(omp_initial_device); }

CASE(memcpy_honours_offsets) {
    char text[] = "abcdefgh", *block = omp_target_alloc(8, DEVICE);
    copy_to_device(block, "--------", 8);
    CHECK_EQ(omp_target_memcpy(block, text, 3, 1, 4, DEVICE, HOST), 0);
    CHECK_EQ(omp_target_memcpy(block, block, 2, 6, 1, DEVICE, DEVICE), 0);
    CHECK_EQ(omp_target_memcpy(text, block, 6, 1, 2, HOST, DEVICE), 0);
    CHECK_EQ(omp_target_memcpy(text, block, 0, 0, 0, HOST, DEVICE), 0);
    CHECK(strcmp(text, "afg--efh") == 0);
    omp_target_free(block, DEVICE);
}

CASE_IF(memcpy_between_devices, omp_get_num_devices() > 1) {
    enum { COUNT = 300000, SIZE = COUNT * sizeof(int) };
    int *host = malloc(SIZE), *first = omp_target_alloc(SIZE, 0), *second = omp_target_alloc(SIZE, 1);
    fill_sequence(host, COUNT, 1);
    CHECK_EQ(omp_target_memcpy(first, host, SIZE, 0, 0, 0, HOST), 0);
    CHECK_EQ(omp_target_memcpy(second, first, SIZE, 0, 0, 1, 0), 0);
    CHECK_EQ(omp_target_memcpy(memset(host, 0, SIZE), second, SIZE, 0, 0, HOST, 1), 0);
    CHECK(is_sequence(host, COUNT, 1));
    omp_target_free(first, 0);
    omp_target_free(second, 1);
    free(host);
}

CASE(memcpy_rect_supports_three_dimensions) {
    CHECK(omp_target_memcpy_rect(NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, DEVICE, HOST) >= 3);
}

CASE(memcpy_rect_between_different_shapes) {
    int source[3][4][5], middle[4][3][6] = {{{0}}}, back[2][2][3], *block = omp_target_alloc(sizeof middle, DEVICE);
    size_t source_shape[] = {3, 4, 5}, middle_shape[] = {4, 3, 6}, volume[] = {2, 2, 3};
    size_t source_offsets[] = {1, 2, 1}, middle_offsets[] = {2, 0, 3}, origin[] = {0, 0, 0};
    for (int i = 0; i < 60; i++)
        source[i / 20][i / 5 % 4][i % 5] = i + 1;
    copy_to_device(block, middle, sizeof middle);
    CHECK_EQ(omp_target_memcpy_rect(block, source, sizeof(int), 3, volume, middle_offsets, source_offsets, middle_shape,
                                    source_shape, DEVICE, HOST), 0);
    CHECK_EQ(omp_target_memcpy_rect(back, block, sizeof(int), 3, volume, origin, middle_offsets, volume, middle_shape,
                                    HOST, DEVICE),
             0);
    copy_from_device(middle, block, sizeof middle);
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 3; j++)
            for (int k = 0; k < 6; k++) {
                int inside = i >= 2 && j < 2 && k >= 3;
                CHECK_EQ(middle[i][j][k], inside ? source[i - 1][j + 2][k - 2] : 0);
                if (inside)
                    CHECK_EQ(back[i - 2][j][k - 3], middle[i][j][k]);
            }
    omp_target_free(block, DEVICE);
}

// LLVM libomptarget 16, which clang 16's programs are linked against, lacks this routine.
#if __clang_major__ > 16
CASE(memset_fills_device_and_host_memory) {
    char text[] = "abcdef", *block = omp_target_alloc(6, DEVICE);
    copy_to_device(block, text, 6);
    CHECK(omp_target_memset(block + 1, 'x', 3, DEVICE) == block + 1);
    copy_from_device(text, block, 6);
    CHECK(omp_target_memset(text + 5, 'y', 1, HOST) == text + 5);
    CHECK(strcmp(text, "axxxey") == 0);
    omp_target_free(block, DEVICE);
}
#endif

CASE(presence_and_mapped_pointers_follow_the_section) {
    int a[8] = {0};
#pragma omp target data map(to : a[2 : 4])
    for (int i = 0; i < 8; i++) {
        int inside = i >= 2 && i < 6;
        CHECK_EQ(is_present(&a[i]), inside);
        CHECK(get_mapped_ptr(&a[i]) == (inside ? (int *)get_mapped_ptr(&a[2]) + (i - 2) : NULL));
    }
    CHECK(get_mapped_ptr(&a[2]) == NULL && get_mapped_ptr(NULL) == NULL);
}

CASE(associated_memory_is_present_until_disassociated) {
    int a[4] = {1, 2, 3, 4}, *block = omp_target_alloc(2 * sizeof a, DEVICE);
    CHECK_EQ(omp_target_associate_ptr(a, block, sizeof a, sizeof a, DEVICE), 0);
    CHECK(get_mapped_ptr(&a[1]) == block + 5);
#pragma omp target update to(a)
#pragma omp target map(tofrom : a)
    a[0] = 10;
#pragma omp target exit data map(delete : a)
    CHECK(a[0] == 1 && get_device_int(&a[0]) == 10);
    CHECK_EQ(omp_target_disassociate_ptr(a, DEVICE), 0);
    CHECK(!is_present(a));
    copy_from_device(a, block + 4, sizeof a);
    CHECK(a[0] == 10 && a[3] == 4);
    omp_target_free(block, DEVICE);
}

CASE(association_may_be_repeated_but_not_changed) {
    int a[4] = {0}, *block = omp_target_alloc(sizeof a, DEVICE), *other = omp_target_alloc(sizeof a, DEVICE);
    CHECK_EQ(omp_target_associate_ptr(a, block, sizeof a, 0, DEVICE), 0);
    CHECK_EQ(omp_target_associate_ptr(a, block, sizeof a, 0, DEVICE), 0);
    CHECK(omp_target_associate_ptr(a, other, sizeof a, 0, DEVICE) != 0);
    CHECK(get_mapped_ptr(a) == block);
    CHECK_EQ(omp_target_disassociate_ptr(a, DEVICE), 0);
    CHECK(omp_target_disassociate_ptr(a, DEVICE) != 0);
    omp_target_free(block, DEVICE);
    omp_target_free(other, DEVICE);
}

CASE(mapped_data_cannot_be_disassociated) {
    int x = 1;
#pragma omp target data map(to : x)
    {
        CHECK(omp_target_disassociate_ptr(&x, DEVICE) != 0);
        CHECK_EQ(get_device_int(&x), 1);
    }
}

static void check_host_and_device_access(int *values) {
    fill_sequence(values, 16, 0);
    add_on_device(values, 16, 1);
    CHECK(is_sequence(values, 16, 1));
}

CASE(host_and_device_access_shared_and_pinned_memory) {
    int *shared = llvm_omp_target_alloc_shared(64, DEVICE), *pinned = llvm_omp_target_alloc_host(64, DEVICE);
    check_host_and_device_access(shared);
    check_host_and_device_access(pinned);
    llvm_omp_target_free_shared(shared, DEVICE);
    llvm_omp_target_free_host(pinned, DEVICE);
}

CASE(device_allocator_routine) {
    int x = 1, *block = llvm_omp_target_alloc_device(sizeof x, DEVICE);
    copy_to_device(block, &x, sizeof x);
    add_on_device(block, 1, 1);
    copy_from_device(&x, block, sizeof x);
    CHECK_EQ(x, 2);
    llvm_omp_target_free_device(block, DEVICE);
}

CASE(allocator_handles) {
    int *shared = omp_alloc(64, llvm_omp_target_shared_mem_alloc);
    int *pinned = omp_alloc(64, llvm_omp_target_host_mem_alloc);
    int *device = omp_alloc(64, llvm_omp_target_device_mem_alloc);
    check_host_and_device_access(shared);
    copy_to_device(device, shared, 64);
    add_on_device(device, 16, 1);
    copy_from_device(pinned, device, 64);
    CHECK(is_sequence(pinned, 16, 2));
    omp_free(shared, llvm_omp_target_shared_mem_alloc);
    omp_free(pinned, llvm_omp_target_host_mem_alloc);
    omp_free(device, llvm_omp_target_device_mem_alloc);
}

CASE(locked_memory_maps_as_usual) {
    enum { COUNT = 4096, SIZE = COUNT * sizeof(int) };
    int *a = aligned_alloc(4096, SIZE);
    CHECK(llvm_omp_target_lock_mem(a, SIZE, DEVICE) != NULL);
#pragma omp target map(from : a[0 : COUNT])
    fill_sequence(a, COUNT, 1);
    llvm_omp_target_unlock_mem(a, DEVICE);
    CHECK(is_sequence(a, COUNT, 1));
    free(a);
}

// The versions of LLVM libomptarget that older compilers link against lack this routine.
#if __clang_major__ >= 22
CASE(host_can_access_host_memory) {
    int x = 0;
    CHECK(omp_target_is_accessible(&x, sizeof x, HOST));
}

CASE_IF(cpu_device_can_access_host_memory, IS_CPU_DEVICE) {
    int a[4] = {0};
    CHECK(omp_target_is_accessible(a, sizeof a, DEVICE));
    add_on_device(a, 4, 1);
    CHECK_EQ(a[3], 1);
}

CASE(device_can_access_its_own_memory) {
    void *block = omp_target_alloc(64, DEVICE);
    CHECK(omp_target_is_accessible(block, 64, DEVICE));
    omp_target_free(block, DEVICE);
}

CASE(shared_and_pinned_memory_are_accessible) {
    void *shared = llvm_omp_target_alloc_shared(64, DEVICE), *pinned = llvm_omp_target_alloc_host(64, DEVICE);
    CHECK(omp_target_is_accessible(shared, 64, DEVICE));
    CHECK(omp_target_is_accessible(pinned, 64, DEVICE));
    llvm_omp_target_free_shared(shared, DEVICE);
    llvm_omp_target_free_host(pinned, DEVICE);
}
#endif
