// Calls each routine that can return an error, while the simulated driver fails one call. A routine that reports
// success must have worked, an earlier mapping must remain valid, and no device memory may leak.
#include "../gpu/simulator.h"
#include "../support/cases.h"
#include "../support/device.h"

enum { SMALL_COUNT = 256, LARGE_COUNT = 300000 };

static void call_routines(int count) {
    static int source[LARGE_COUNT], destination[LARGE_COUNT];
    int host = omp_get_initial_device();
    size_t bytes = count * sizeof(int);
    int *first_block = omp_target_alloc(bytes, 0), *second_block = omp_target_alloc(bytes, 1);
    fill_sequence(source, count, count);
    if (first_block && second_block && !copy_to_device(first_block, source, bytes) &&
        !omp_target_memcpy(second_block, first_block, bytes, 0, 0, 1, 0) &&
        !omp_target_memcpy(destination, second_block, bytes, 0, 0, host, 1))
        CHECK(is_sequence(destination, count, count));
    size_t volume[] = {8, 2}, origin[] = {0, 0}, sizes[] = {8, 8};
    if (first_block && omp_target_memset(first_block, 0, bytes, 0) &&
        !omp_target_memcpy_rect(destination, first_block, sizeof(int), 2, volume, origin, origin, sizes, sizes, host,
                                0))
        CHECK_EQ(destination[57], 0);
    omp_target_free(first_block, 0);
    omp_target_free(second_block, 1);
}

static long count_live_blocks(void) {
    omp_pause_resource(omp_pause_soft, 0);
    omp_pause_resource(omp_pause_soft, 1);
    return SIM(count_live_allocations)("device");
}

CASE(routines_fail_cleanly) {
    int mapped_values[4] = {1, 2, 3, 4};
#pragma omp target enter data map(to : mapped_values)
#pragma omp target device(1)
    {
    }
    long before = count_live_blocks();
    printf("from call %ld\n", SIM(count_calls)(NULL) + 1);
    call_routines(SMALL_COUNT);
    call_routines(LARGE_COUNT);
    printf("to call %ld\n", SIM(count_calls)(NULL));
    CHECK_EQ(count_live_blocks(), before);
    mapped_values[3] = 0;
#pragma omp target exit data map(from : mapped_values)
    CHECK(is_sequence(mapped_values, 4, 1) && !is_present(mapped_values));
}
