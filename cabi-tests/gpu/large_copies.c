// Copies far larger than a staging buffer.
#include "cases.h"
#include "device.h"
#include "simulator.h"

void *llvm_omp_target_alloc_host(size_t size, int device);
void llvm_omp_target_free_host(void *pointer, int device);

// 64 MiB plus three elements, so that the last chunk is partial.
enum { COUNT = (16 << 20) + 3, GUARD = -7 };

// `block` has room for a guard at either end, which also leaves the data unaligned.
static void check_round_trip(int *block) {
    int *values = block + 1, error_count = 0;
    block[0] = values[COUNT] = GUARD;
    fill_sequence(values, COUNT, 1);
#pragma omp target teams distribute parallel for map(tofrom : values[0 : COUNT]) reduction(+ : error_count)
    for (int i = 0; i < COUNT; i++)
        error_count += values[i]++ != i + 1;
    CHECK_EQ(error_count, 0);
    CHECK(is_sequence(values, COUNT, 2));
    CHECK(block[0] == GUARD && values[COUNT] == GUARD);
}

static void run_with_pageable_block(void (*use)(int *)) {
    int *block = malloc((COUNT + 2) * sizeof *block);
    use(block);
    free(block);
}

static void run_with_pinned_block(void (*use)(int *)) {
    int *block = llvm_omp_target_alloc_host((COUNT + 2) * sizeof *block, omp_get_default_device());
    use(block);
    llvm_omp_target_free_host(block, omp_get_default_device());
}

CASE(pageable_memory_makes_the_round_trip) { run_with_pageable_block(check_round_trip); }

CASE(pinned_memory_makes_the_round_trip) { run_with_pinned_block(check_round_trip); }

static void overwrite_after_entering(int *values) {
    fill_sequence(values, COUNT, 1);
#pragma omp target enter data map(to : values[0 : COUNT])
    memset(values, 0, COUNT * sizeof *values);
#pragma omp target exit data map(from : values[0 : COUNT])
    CHECK(is_sequence(values, COUNT, 1));
}

CASE(a_source_may_change_once_the_construct_ends) {
    run_with_pageable_block(overwrite_after_entering);
    run_with_pinned_block(overwrite_after_entering);
}

CASE_IF(pageable_memory_goes_through_pinned_chunks, is_simulated()) {
    long pageable = SIM(get_pageable_bytes)(), pinned = SIM(get_live_bytes)("pinned");
    run_with_pageable_block(check_round_trip);
    CHECK(SIM(get_pageable_bytes)() - pageable < 1 << 20);
    CHECK(SIM(get_live_bytes)("pinned") - pinned <= 64 << 20);
    CHECK_EQ(SIM(count_live_allocations)("registered"), 0);
}

static long count_uploads(void) {
    return SIM(count_calls)("cuMemcpyHtoDAsync_v2") + SIM(count_calls)("hipMemcpyHtoDAsync");
}

static void check_single_upload(int *values) {
#pragma omp target data map(alloc : values[0 : COUNT])
    {
        long before = count_uploads();
#pragma omp target update to(values[0 : COUNT])
        CHECK_EQ(count_uploads() - before, 1);
    }
}

CASE_IF(pinned_memory_goes_in_one_copy, is_simulated()) { run_with_pinned_block(check_single_upload); }
