// Deferred constructs and routines, and the dependences that order them.
#include "../support/cases.h"
#include "../support/device.h"

#include <unistd.h>

#define DEVICE omp_get_default_device()
#define HOST omp_get_initial_device()

// Long enough that an operation that fails to wait for a sleeping task completes before it.
enum { DELAY_MICROSECONDS = 20000 };

#ifdef OMPCC_GPU
#define PAUSE() 0
#else
#define PAUSE() usleep(DELAY_MICROSECONDS)
#endif

CASE(taskwait_completes_a_region) {
    int x = 1;
#pragma omp target map(tofrom : x) nowait
    x++;
#pragma omp taskwait
    CHECK_EQ(x, 2);
    CHECK(!is_present(&x));
}

CASE(taskgroup_completes_independent_regions) {
    int results[100] = {0};
#pragma omp taskgroup
    for (int i = 0; i < 100; i++) {
#pragma omp target map(from : results[i : 1]) nowait
        results[i] = i + 1;
    }
    CHECK(is_sequence(results, 100, 1));
}

CASE(chain_of_dependent_regions) {
    unsigned value = 0, expected = 0;
    for (int i = 0; i < 50; i++) {
#pragma omp target map(tofrom : value) depend(inout : value) nowait
        value = value * 3 + i;
        expected = expected * 3 + i;
    }
#pragma omp taskwait
    CHECK_EQ(value, expected);
}

// Completing a chain by recursion would overflow the stack.
CASE(long_chain_behind_a_slow_region) {
    int count = IS_CPU_DEVICE ? 200000 : 3000, value = 0;
#pragma omp target data map(tofrom : value)
    {
        for (int i = 0; i < count; i++) {
#pragma omp target map(tofrom : value) depend(inout : value) nowait
            value += 1 + (i == 0 ? PAUSE() : 0);
        }
#pragma omp taskwait
    }
    CHECK_EQ(value, count);
}

CASE(region_runs_while_the_host_polls) {
    volatile int flags[3] = {0};
    for (int i = 0; i < 3; i++) {
#pragma omp target map(from : flags[i : 1]) depend(inout : flags) nowait
        flags[i] = 1;
    }
    for (int elapsed_ms = 0; !flags[2] && elapsed_ms < 20000; elapsed_ms++)
        usleep(1000);
    CHECK(flags[2]);
#pragma omp taskwait
}

CASE(pipeline_of_data_constructs) {
    int a[1000];
    fill_sequence(a, 1000, 0);
#pragma omp target enter data map(to : a) depend(out : a) nowait
#pragma omp target teams distribute parallel for map(present, alloc : a) depend(inout : a) nowait
    for (int i = 0; i < 1000; i++)
        a[i] += 1;
#pragma omp target update from(a) depend(inout : a) nowait
#pragma omp task depend(inout : a) shared(a)
    {
        CHECK(is_sequence(a, 1000, 1));
        fill_sequence(a, 1000, 10);
    }
#pragma omp target update to(a) depend(inout : a) nowait
#pragma omp target map(present, alloc : a) depend(inout : a) nowait
    a[0] = -1;
#pragma omp target exit data map(from : a) depend(inout : a) nowait
#pragma omp taskwait
    CHECK(a[0] == -1 && is_sequence(a + 1, 999, 11));
    CHECK(!is_present(a));
}

CASE(regions_and_host_tasks_wait_for_each_other) {
    int x = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
    {
#pragma omp task depend(out : x)
        {
            usleep(DELAY_MICROSECONDS);
            x = 1;
        }
#pragma omp target map(tofrom : x) depend(inout : x) nowait
        x *= 10;
#pragma omp task depend(inout : x)
        x += 2;
#pragma omp target map(tofrom : x) depend(inout : x)
        x *= 10;
        CHECK_EQ(x, 120);
    }
}

CASE(concurrent_regions_share_an_input) {
    int input[500], sums[16] = {0};
    fill_sequence(input, 500, 0);
    for (int i = 0; i < 16; i++) {
#pragma omp target map(to : input) map(tofrom : sums[i : 1]) nowait
        for (int j = 0; j < 500; j++)
            sums[i] += input[j];
    }
#pragma omp taskwait
    for (int i = 0; i < 16; i++)
        CHECK_EQ(sums[i], 499 * 250);
    CHECK(!is_present(input));
}

CASE(concurrent_reductions) {
    long first = 0, second = 0;
#pragma omp target teams distribute parallel for reduction(+ : first) nowait
    for (int i = 0; i < 10000; i++)
        first += 1;
#pragma omp target teams distribute parallel for reduction(+ : second) nowait
    for (int i = 0; i < 10000; i++)
        second += 2;
#pragma omp taskwait
    CHECK(first == 10000 && second == 20000);
}

// Each region is queued while earlier ones are inside their teams.
CASE_IF(regions_are_queued_while_teams_run, IS_CPU_DEVICE) {
    enum { REGION_COUNT = 24 };
    int sums[REGION_COUNT] = {0};
    for (int i = 0; i < REGION_COUNT; i++) {
        int *sum = &sums[i];
        if (i % 2) {
#pragma omp target teams distribute parallel for reduction(+ : sum[0 : 1]) map(sum[0 : 1]) nowait
            for (int j = 0; j < 10; j++)
                *sum += j + (j == 0 ? PAUSE() : 0);
        } else {
#pragma omp target map(sum[0 : 1]) nowait
            {
                *sum = 5;
#pragma omp parallel for reduction(+ : sum[0 : 1])
                for (int j = 0; j < 10; j++)
                    *sum += 4 + (j == 0 ? PAUSE() : 0);
            }
        }
        usleep(DELAY_MICROSECONDS / 20);
    }
#pragma omp taskwait
    for (int i = 0; i < REGION_COUNT; i++)
        CHECK_EQ(sums[i], 45);
}

CASE(deferred_region_attaches_pointers) {
    int a[4] = {0};
    struct {
        int first, *data;
    } s = {1, a};
#pragma omp target map(tofrom : s, s.data[0 : 4]) nowait
    fill_sequence(s.data, 4, s.first++);
#pragma omp taskwait
    CHECK(is_sequence(a, 4, 1) && s.first == 2 && s.data == a);
}

CASE(regions_from_every_thread_end_at_the_barrier) {
    int results[4] = {0};
#pragma omp parallel for num_threads(4)
    for (int i = 0; i < 4; i++) {
#pragma omp target map(from : results[i : 1]) nowait
        results[i] = i + 1;
    }
    CHECK(is_sequence(results, 4, 1));
}

// LLVM libomptarget 16, which clang 16's programs are linked against, lacks the asynchronous routines.
#if __clang_major__ > 16
CASE(memcpy_async_without_dependences) {
    int a[64], *block = omp_target_alloc(sizeof a, DEVICE);
    fill_sequence(a, 64, 1);
    CHECK_EQ(omp_target_memcpy_async(block, a, sizeof a, 0, 0, DEVICE, HOST, 0, NULL), 0);
#pragma omp taskwait
    CHECK_EQ(omp_target_memcpy_async(a, block, sizeof(int), 0, 63 * sizeof(int), HOST, DEVICE, 0, NULL), 0);
#pragma omp taskwait
    CHECK_EQ(a[0], 64);
    omp_target_free(block, DEVICE);
}

CASE(async_routines_follow_their_depend_objects) {
    char text[] = "......", *block = omp_target_alloc(6, DEVICE);
    omp_depend_t order;
#pragma omp depobj(order) depend(inout : text)
#pragma omp parallel num_threads(2)
#pragma omp single
    {
#pragma omp task depend(out : text)
        {
            usleep(DELAY_MICROSECONDS);
            memcpy(text, "abcdef", 6);
        }
        CHECK_EQ(omp_target_memcpy_async(block, text, 6, 0, 0, DEVICE, HOST, 1, &order), 0);
        CHECK(omp_target_memset_async(block + 2, 'x', 2, DEVICE, 1, &order) == block + 2);
        CHECK_EQ(omp_target_memcpy_async(text, block, 6, 0, 0, HOST, DEVICE, 1, &order), 0);
#pragma omp task depend(in : text)
        CHECK(strcmp(text, "abxxef") == 0);
    }
#pragma omp depobj(order) destroy
    omp_target_free(block, DEVICE);
}

CASE(memcpy_rect_async) {
    int source[4][5], corner[2][2] = {{0}}, *block = omp_target_alloc(sizeof corner, DEVICE);
    size_t volume[] = {2, 2}, origin[] = {0, 0}, source_offsets[] = {2, 3}, source_shape[] = {4, 5};
    for (int i = 0; i < 4; i++)
        fill_sequence(source[i], 5, 5 * i);
    CHECK_EQ(omp_target_memcpy_rect_async(block, source, sizeof(int), 2, volume, origin, source_offsets, volume,
                                          source_shape, DEVICE, HOST, 0, NULL), 0);
#pragma omp taskwait
    copy_from_device(corner, block, sizeof corner);
    CHECK(is_sequence(corner[0], 2, 13) && is_sequence(corner[1], 2, 18));
    omp_target_free(block, DEVICE);
}
#endif
