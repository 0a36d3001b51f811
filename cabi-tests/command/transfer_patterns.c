// Redundant transfers for the profiler to find, and necessary transfers that resemble them.
#include "cases.h"
#include "../gpu/simulator.h"
#include <omp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
enum { N = 1024, ITERATION_COUNT = 10 };
static int a[N], b[N];

CASE(constant_input_sent_each_time) {
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        int sum = iteration;
#pragma omp target map(to : a) map(tofrom : sum)
        sum += a[iteration] + 100;
        CHECK_EQ(sum, iteration + 100);
    }
}

CASE(redundant_update) {
#pragma omp target data map(to : a) map(alloc : b)
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp target
        b[iteration] = a[iteration];
#pragma omp target update to(a)
    }
}

CASE(result_makes_a_round_trip) {
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp target map(tofrom : a)
        a[0]++;
    }
    CHECK_EQ(a[0], ITERATION_COUNT);
}

CASE(input_is_copied_back) {
#pragma omp target map(tofrom : a) map(from : b)
    for (int i = 0; i < N; i++)
        b[i] = a[i] + 1;
}

// The initial hashing budget covers exactly one comparison in each direction.
CASE(large_constant_is_copied_in_both_directions) {
    static char large[2 << 20];
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp target map(tofrom : large) map(alloc : b[0 : 1])
        b[0] = large[iteration];
    }
}

CASE(scratch_mapped_in_a_loop) {
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp target map(alloc : b)
        b[0] = iteration;
    }
}

CASE(allocation_in_a_loop) {
#pragma nounroll
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++)
        omp_target_free(omp_target_alloc(sizeof a, 0), 0);
}

CASE(upload_is_overwritten) {
#pragma omp target enter data map(to : a)
#pragma omp target update to(a)
#pragma omp target
    a[0]++;
#pragma omp target exit data map(delete : a)
}

CASE(upload_is_never_used) {
#pragma omp target enter data map(to : a)
}

CASE(sum_starts_from_zero) {
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        int sum = 0;
#pragma omp target map(tofrom : sum)
        sum += 7;
        CHECK_EQ(sum, 7);
    }
}

// Element 50 lies between the offsets that a fingerprint samples.
CASE(upload_undoes_a_kernels_write) {
#pragma omp target data map(alloc : a)
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp target update to(a)
#pragma omp target
        a[50]++;
    }
}

CASE(mapping_undoes_a_kernels_write) {
    for (int iteration = 0; iteration < 3; iteration++) {
#pragma omp target map(to : a)
        a[50]++;
    }
}

CASE(one_element_changes) {
#pragma omp target data map(alloc : a)
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        a[50]++;
#pragma omp target map(always, tofrom : a)
        a[51]++;
    }
}

CASE(same_result_each_time) {
#pragma omp target data map(alloc : a)
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp target
        a[0] = 1;
#pragma omp target update from(a)
    }
}

CASE(library_reads_the_upload) {
    int *pointer = a;
#pragma omp target data map(to : pointer[0 : N])
#pragma omp target data use_device_ptr(pointer)
    CHECK(pointer != a);
}

CASE(blocks_are_copied_between_devices) {
    void *first = omp_target_alloc(sizeof a, 0), *second = omp_target_alloc(sizeof a, 1);
    CHECK_EQ(omp_target_memcpy(first, a, sizeof a, 0, 0, 0, omp_get_initial_device()), 0);
    CHECK_EQ(omp_target_memcpy(second, first, sizeof a, 0, 0, 1, 0), 0);
    omp_target_free(first, 0);
    omp_target_free(second, 1);
}

static void launch_kernels(int count) {
    for (int i = 0; i < count; i++) {
#pragma omp target
        (void)0;
    }
}

CASE(killed_by_signal) {
    launch_kernels(ITERATION_COUNT);
#pragma omp target enter data map(to : a)
    raise(SIGKILL);
}

#ifndef OMPCC_GPU
CASE(crash_in_a_kernel) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    launch_kernels(ITERATION_COUNT);
#pragma omp target
    __builtin_trap();
}
#endif

CASE(two_threads) {
#pragma omp parallel num_threads(2)
    launch_kernels(ITERATION_COUNT);
}

CASE(forked_child) {
    launch_kernels(1);
    if (fork() == 0) {
        launch_kernels(ITERATION_COUNT);
        exit(0);
    }
    wait(NULL);
    launch_kernels(1);
}

static long map_and_get_peak_kilobytes(int first, int last) {
    static char cells[300000];
    for (int i = first; i < last; i++) {
#pragma omp target map(to : cells[i : 1])
        (void)cells[i];
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

CASE(memory_is_bounded) {
    long initial_peak = map_and_get_peak_kilobytes(0, 100000);
    CHECK(map_and_get_peak_kilobytes(100000, 200000) - initial_peak < 1024);
}

// The profile and the trace both grow after the program has reused every descriptor number.
CASE(descriptors_are_reused) {
    launch_kernels(1);
    closefrom(3);
    FILE *files[4];
    for (int i = 0; i < 4; i++)
        CHECK(files[i] = tmpfile());
#pragma omp target map(tofrom : a)
    a[0]++;
    launch_kernels(1000);
    for (int i = 0; i < 4; i++)
        CHECK_EQ(lseek(fileno(files[i]), 0, SEEK_END), 0);
}

CASE(small_waste_beside_large_copies) {
    static char large[1 << 20];
#pragma omp target map(from : large) map(tofrom : a[0 : 16])
    for (int i = 0; i < sizeof large; i++)
        large[i] = a[0] + 1;
}

CASE(implicit_map_is_copied_back) {
#pragma omp target map(from : b)
    b[0] = a[0] + 1;
}

CASE(download_is_repeated) {
#pragma omp target data map(to : a)
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp target update from(a)
    }
}

CASE(kernels_on_present_data) {
#pragma omp target enter data map(to : a)
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp target
        a[iteration]++;
    }
#pragma omp target update from(a)
    if (getenv("EXPOSE_DATA")) {
        int *pointer = a;
#pragma omp target data use_device_ptr(pointer)
        CHECK(pointer != a);
    }
}

// The simulated device runs neither kernel until both constructs have returned.
CASE(independent_tasks) {
    SIM(pause_kernels)(1);
#pragma omp target map(tofrom : a) nowait
    a[0]++;
#pragma omp target map(tofrom : b) nowait
    b[0]++;
    while (count_launches() < 2)
        usleep(100);
    SIM(pause_kernels)(0);
#pragma omp taskwait
    CHECK_EQ(a[0] + b[0], 2);
}
