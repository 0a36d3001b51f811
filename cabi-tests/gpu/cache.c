// The pool of freed device memory. The test gives the device 256 MiB, and sets the pool limit for each case.
#include "cases.h"
#include "simulator.h"

enum { MIB = 1 << 20, INTERNAL_BYTES = 40 * MIB };

// Allocates `count` blocks, then frees them all.
static void allocate_and_free(int count, size_t size) {
    void *blocks[count];
    for (int i = 0; i < count; i++)
        CHECK(blocks[i] = omp_target_alloc(size, 0));
    for (int i = 0; i < count; i++)
        omp_target_free(blocks[i], 0);
}

CASE(freed_blocks_are_reused) {
    allocate_and_free(4, 5 * MIB);
    long before = count_device_allocations();
    for (int iteration = 0; iteration < 5; iteration++)
        allocate_and_free(4, 5 * MIB);
    CHECK_EQ(count_device_allocations() - before, 0);
}

CASE(pool_limit_is_enforced) {
    allocate_and_free(20, 8 * MIB);
    CHECK(SIM(get_live_bytes)("device") <= atol(getenv("OFFRAMP_CACHE_LIMIT")) + INTERNAL_BYTES);
}

CASE(other_libraries_keep_half_the_memory) {
    allocate_and_free(24, 8 * MIB);
    CHECK(SIM(get_live_bytes)("device") <= 128 * MIB);
}

CASE(the_cache_is_emptied_when_memory_runs_out) {
    allocate_and_free(20, 8 * MIB);
    CHECK(SIM(get_live_bytes)("device") >= 160 * MIB);
    allocate_and_free(1, 200 * MIB);
}

CASE(oversized_request_fails_without_side_effects) {
    CHECK(omp_target_alloc(300 * MIB, 0) == NULL);
    int value = 1;
#pragma omp target map(tofrom : value)
    value++;
    CHECK_EQ(value, 2);
}

enum { RESULT_COUNT = 2000, BUFFER_SIZE = 32 << 10 };
static long results[RESULT_COUNT];

CASE(small_item_does_not_hold_a_large_one) {
    static char buffers[RESULT_COUNT][BUFFER_SIZE];
    for (int i = 0; i < RESULT_COUNT; i++) {
#pragma omp target enter data map(alloc : results[i : 1], buffers[i])
    }
    for (int i = 0; i < RESULT_COUNT; i++) {
#pragma omp target exit data map(delete : buffers[i])
    }
    CHECK(SIM(get_live_bytes)("device") <= INTERNAL_BYTES);
}

CASE(small_item_does_not_hold_many_small_ones) {
    static char first[2000], second[2000];
    long before = 0;
    for (int i = 0; i < RESULT_COUNT; i++) {
#pragma omp target enter data map(to : results[i : 1], first, second)
#pragma omp target exit data map(delete : first, second)
        before = i ? before : SIM(get_live_bytes)("device");
    }
    CHECK(SIM(get_live_bytes)("device") - before <= 5 * MIB);
}
