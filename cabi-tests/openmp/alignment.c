// A device copy has the alignment of its type.
#include "../support/cases.h"
#include "../support/device.h"
#include "../support/offload_entries.h"

enum { PAGE_BYTES = 4096 };

// An odd-sized neighbour comes first, so that a runtime that packs its items must pad.
#define CHECK_MAPPED_ALIGNMENT(alignment)                                                                              \
    for (int iteration = 0; iteration < 8; iteration++) {                                                              \
        char odd[3] = {0};                                                                                             \
        _Alignas(alignment) int first[5] = {1}, second[3] = {2};                                                       \
        _Pragma("omp target data map(to : odd, first, second)") {                                                      \
            CHECK_EQ((uintptr_t)get_mapped_ptr(first) % alignment, 0);                                                 \
            CHECK_EQ((uintptr_t)get_mapped_ptr(second) % alignment, 0);                                                \
            CHECK(get_device_int(first) == 1 && get_device_int(second) == 2);                                          \
        }                                                                                                              \
    }

CASE(mapped_at_16) { CHECK_MAPPED_ALIGNMENT(16) }

CASE(mapped_at_256) { CHECK_MAPPED_ALIGNMENT(256) }

CASE(mapped_at_4096) { CHECK_MAPPED_ALIGNMENT(4096) }

CASE(many_live_cache_lines) {
    enum { COUNT = 64 };
    static struct {
        _Alignas(64) int value;
    } lines[COUNT];
    for (int i = 0; i < COUNT; i++) {
#pragma omp target enter data map(to : lines[i : 1])
        CHECK_EQ((uintptr_t)get_mapped_ptr(&lines[i]) % 64, 0);
    }
    for (int i = 0; i < COUNT; i++) {
#pragma omp target exit data map(release : lines[i : 1])
    }
}

CASE(pages_of_every_size) {
    for (size_t size = PAGE_BYTES; size <= 16 << 20; size *= 4) {
        char *block = aligned_alloc(PAGE_BYTES, size);
#pragma omp target data map(alloc : block[0 : size])
        CHECK_EQ((uintptr_t)get_mapped_ptr(block) % PAGE_BYTES, 0);
        free(block);
    }
}

CASE(members_that_start_inside_an_aligned_struct) {
    struct {
        int skipped, first;
        _Alignas(4096) int aligned;
    } s = {0, 1, 2}, t = {0, 3, 4};
#pragma omp target data map(to : s.first, s.aligned, t.first, t.aligned)
    {
        CHECK_EQ((uintptr_t)get_mapped_ptr(&s.aligned) % 4096, 0);
        CHECK_EQ((uintptr_t)get_mapped_ptr(&t.aligned) % 4096, 0);
        CHECK(get_device_int(&s.aligned) == 2 && get_device_int(&t.first) == 3);
    }
}

CASE(double_after_a_skipped_int) {
    struct {
        int skipped, first;
        double second;
    } s = {0, 1, 2};
#pragma omp target data map(to : s.first, s.second)
    CHECK_EQ((uintptr_t)get_mapped_ptr(&s.second) % 8, 0);
}

// Vector loads in a kernel may rely on the array's declared alignment.
CASE(section_that_starts_inside_an_aligned_array) {
    _Alignas(64) int a[512] = {0};
#pragma omp target data map(to : a[3 : 400])
    CHECK_EQ((uintptr_t)get_mapped_ptr(&a[256]) % 64, 0);
}

typedef float floats __attribute__((vector_size(16)));

// The kernel reads the runtime's copies with aligned vector loads, which fault on a bad address.
CASE(firstprivate_vectors_after_odd_bytes) {
    char odd[3] = {1, 2, 3}, more[17] = {4};
    floats a[1] = {{1, 2, 3, 4}}, sum = {0};
    struct {
        _Alignas(64) floats v;
    } b = {{100, 200, 300, 400}};
#pragma omp target firstprivate(odd, a, more, b) map(from : sum)
    sum = (float)odd[1] * a[0] + (float)more[0] * b.v;
    CHECK(sum[0] == 402 && sum[3] == 1608);
}

void define_address_kernel(uintptr_t *addresses, char *first, char *second, char *third) {
#pragma omp target is_device_ptr(addresses, first, second, third)
    {
        addresses[0] = (uintptr_t)first;
        addresses[1] = (uintptr_t)second;
        addresses[2] = (uintptr_t)third;
    }
}

// Compiled code copies a firstprivate array again, so only a direct launch can observe the runtime's copy.
CASE(firstprivate_copies_are_aligned) {
    static char odd[3];
    static _Alignas(64) char line[64];
    static _Alignas(PAGE_BYTES) char page[100];
    uintptr_t addresses[3] = {1, 1, 1};
    int64_t firstprivate = MAP_PRIVATE | MAP_TO | MAP_TARGET_PARAM;
    void *items[] = {addresses, odd, line, page, NULL};
    int64_t sizes[] = {sizeof addresses, sizeof odd, sizeof line, sizeof page, 0};
    int64_t types[] = {MAP_FROM | MAP_TARGET_PARAM, firstprivate, firstprivate, firstprivate, ENVIRONMENT_TYPE};
    struct kernel_arguments arguments = {
        KERNEL_ARGUMENTS_VERSION, 4 + ENVIRONMENT_ARGUMENTS, items, items, sizes, types, .teams = {-1}};
    CHECK_EQ(__tgt_target_kernel(NULL, DEFAULT_DEVICE, -1, 0, find_kernel_in("define_address_kernel"), &arguments), 0);
    CHECK_EQ(addresses[1] % 64, 0);
    CHECK_EQ(addresses[2] % PAGE_BYTES, 0);
}
