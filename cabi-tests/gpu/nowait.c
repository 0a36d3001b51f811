// Target tasks leave their work on the device's streams, and no host thread waits for it.
#include "cases.h"
#include "simulator.h"
#include "vendor_library.h"
#include <stdint.h>
#include <unistd.h>

enum { REGION_COUNT = 4, TIMEOUT_MS = 10000 };

static int counts[REGION_COUNT][16];

static void start_regions(void) {
    for (int i = 0; i < REGION_COUNT; i++) {
        int *count = counts[i];
#pragma omp target nowait map(tofrom : count[0 : 16])
        count[0] += 1;
    }
}

static void check_regions_overlap(void) {
    // Loading the image needs the device.
    start_regions();
#pragma omp taskwait
    long before = count_launches();
    SIM(pause_kernels)(1);
    start_regions();
    for (int elapsed_ms = 0; count_launches() < before + REGION_COUNT && elapsed_ms < TIMEOUT_MS; elapsed_ms++)
        usleep(1000);
    CHECK_EQ(count_launches() - before, REGION_COUNT);
    for (int i = 0; i < REGION_COUNT; i++)
        CHECK(counts[i][0] < 2);
    SIM(pause_kernels)(0);
#pragma omp taskwait
}

CASE(regions_on_present_data_overlap) {
    memset(counts, 0, sizeof counts);
#pragma omp target data map(tofrom : counts)
    check_regions_overlap();
    for (int i = 0; i < REGION_COUNT; i++)
        CHECK_EQ(counts[i][0], 2);
}

CASE(regions_that_copy_overlap) {
    memset(counts, 0, sizeof counts);
    check_regions_overlap();
    for (int i = 0; i < REGION_COUNT; i++)
        CHECK_EQ(counts[i][0], 2);
}

// Two independent chains. The second can complete while the first is stopped at its kernel.
static void submit_chains(int *stopped, int *copied) {
#pragma omp target enter data map(to : stopped[0 : 16]) depend(out : stopped[0]) nowait
    for (int i = 0; i < REGION_COUNT; i++) {
#pragma omp target map(present, alloc : stopped[0 : 16]) depend(inout : stopped[0]) nowait
        stopped[0] += stopped[1];
#pragma omp target update from(stopped[0 : 1]) depend(inout : stopped[0]) nowait
#pragma omp target update to(stopped[1 : 1]) depend(inout : stopped[0]) nowait
    }
#pragma omp target exit data map(from : stopped[0 : 16]) depend(inout : stopped[0]) nowait
#pragma omp target enter data map(to : copied[0 : 16]) depend(out : copied[0]) nowait
#pragma omp target exit data map(from : copied[0 : 16]) depend(inout : copied[0]) nowait
}

CASE(chain_has_no_host_wait_and_overlaps_other_copies) {
    int stopped[16] = {0, 3}, copied[16] = {0};
    // Until a task has run once, it might be a host version, and so waits for its predecessors to complete.
    submit_chains(stopped, copied);
#pragma omp taskwait
    long before = count_launches();
    SIM(pause_kernels)(1);
    submit_chains(stopped, copied);
#pragma omp taskwait depend(in : copied[0])
    // A worker may be enqueuing the chain, so the array can also be absent because that has not begun.
    for (int elapsed_ms = 0; elapsed_ms < TIMEOUT_MS; elapsed_ms++, usleep(1000))
        if (count_launches() - before == REGION_COUNT && !omp_target_is_present(stopped, 0))
            break;
    CHECK(!omp_target_is_present(stopped, 0));
    CHECK_EQ(count_launches() - before, REGION_COUNT);
    CHECK_EQ(stopped[0], 3 * REGION_COUNT);
    SIM(pause_kernels)(0);
#pragma omp taskwait
    CHECK_EQ(stopped[0], 6 * REGION_COUNT);
}

CASE(kernel_sees_a_download_into_pinned_memory) {
    int *pinned = allocate_pinned_with_vendor_library(sizeof *pinned), seen = 0;
    uintptr_t address = (uintptr_t)pinned;
#pragma omp target data map(alloc : pinned[0 : 1])
    for (int i = 1; i < 4; i++) {
#pragma omp target depend(out : pinned[0]) nowait
        pinned[0] = i;
#pragma omp target update from(pinned[0 : 1]) depend(inout : pinned[0]) nowait
#pragma omp target map(from : seen) depend(in : pinned[0]) nowait
        seen = *(int *)address;
#pragma omp taskwait
        CHECK_EQ(seen, i);
    }
}

CASE(reductions_in_flight_keep_their_own_scratch) {
    long sums[REGION_COUNT] = {0};
    for (int iteration = 0; iteration < 2; iteration++) {
        long before = count_launches();
        SIM(pause_kernels)(iteration);
        for (int i = 0; i < REGION_COUNT; i++) {
            long *sum = &sums[i];
#pragma omp target teams distribute parallel for nowait reduction(+ : sum[0 : 1]) map(tofrom : sum[0 : 1])
            for (int k = 0; k < 100; k++)
                sum[0] += i;
        }
        for (int elapsed_ms = 0; count_launches() < before + REGION_COUNT && elapsed_ms < TIMEOUT_MS; elapsed_ms++)
            usleep(1000);
        CHECK_EQ(count_launches() - before, REGION_COUNT);
        SIM(pause_kernels)(0);
#pragma omp taskwait
    }
    for (int i = 0; i < REGION_COUNT; i++)
        CHECK_EQ(sums[i], 200 * i);
}
