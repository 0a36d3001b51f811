// Host and device copies that become inconsistent.
#include "variants.h"
#include <unistd.h>

static long compute_device_sum(const int *a, int n) {
    long sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < n; i++)
        sum += a[i];
    return sum;
}

CASE(one_element_changed) {
    int *a = allocate_sequence(N), sum = 0;
#pragma omp target data map(to : a[0 : N])
    {
        a[701] += 5;
#pragma omp target update to(a[701 : 1]) if (!BUG)
#pragma omp target teams distribute parallel for reduction(+ : sum) // expect: stale-read a[0:N]
        for (int i = 0; i < N; i++)
            sum += a[i];
    }
    CHECK_EQ(sum, 499505);
}

CASE(high_byte_of_a_double_changed) {
    double a[4] = {1, 1, 1, 1}, result = 0;
#pragma omp target enter data map(to : a)
    a[2] = -1;
#pragma omp target update to(a) if (!BUG)
#pragma omp target map(to : a) map(from : result) // expect: stale-read a
    result = a[2] * 3;
#pragma omp target exit data map(delete : a)
    CHECK(result == -3);
}

CASE(changed_late_in_a_long_loop) {
    int n = 1 << 18, *a = allocate_sequence(n), last = 0;
#pragma omp target data map(to : a[0 : n])
    for (int step = 0; step < 20; step++) {
        if (step == 17) {
            a[n / 2] = -1;
#pragma omp target update to(a[0 : n]) if (!BUG)
        }
#pragma omp target map(from : last) // expect: stale-read a[0:n]
        last = a[n / 2];
    }
    CHECK_EQ(last, -1);
}

CASE(changed_by_a_system_call) {
    int n = 1 << 16, *a = allocate_sequence(n), observed = 0, pipe_descriptors[2], value = 42;
    CHECK(pipe(pipe_descriptors) == 0 && write(pipe_descriptors[1], &value, 4) == 4);
#pragma omp target data map(to : a[0 : n])
    for (int step = 0; step < 6; step++) {
        if (step == 5) {
            CHECK_EQ(read(pipe_descriptors[0], a + 9000, 4), 4);
#pragma omp target update to(a[9000 : 1]) if (!BUG)
        }
#pragma omp target map(from : observed) // expect: stale-read a[0:n]
        observed = a[9000];
    }
    CHECK_EQ(observed, 42);
}

#pragma omp declare target
int factor = 1;
#pragma omp end declare target

CASE(variable_changed_before_the_first_region) {
    int result = 0;
    factor = 7;
    if (!BUG) {
#pragma omp target update to(factor)
    }
#pragma omp target map(from : result) // expect: stale-read factor
    result = factor * 2;
    CHECK_EQ(result, 14);
}

CASE(updated_in_place_by_many_threads) {
    int *a = allocate_sequence(N);
#pragma omp target data map(tofrom : a[0 : N])
    {
        for (int i = 0; i < N; i++)
            a[i] = 3;
#pragma omp target update to(a[0 : N]) if (!BUG)
#pragma omp target parallel for num_threads(4) // expect: stale-read a[0:N]
        for (int i = 0; i < N; i++)
            a[i]++;
    }
    CHECK_EQ(a[N - 1], 4);
}

CASE(updated_on_the_wrong_device) {
    int a[8] = {0}, result = 0;
#pragma omp target data map(to : a) device(0)
#pragma omp target data map(to : a) device(1)
    {
        a[3] = 1;
#pragma omp target update to(a) device(BUG ? 0 : 1)
#pragma omp target map(from : result) device(1) nowait // expect: stale-read a
        result = a[3];
#pragma omp taskwait
    }
    CHECK_EQ(result, 1);
}

CASE(strided_update_misses_a_row) {
    int grid[8][8] = {{0}}, result = 0;
#pragma omp target data map(to : grid)
    {
        for (int row = 0; row < 8; row++)
            grid[row][3] = 1;
#pragma omp target update to(grid[0 : 4 : 2][0 : 8])
#pragma omp target update to(grid[5][0 : 8]) if (!BUG)
#pragma omp target map(from : result) // expect: stale-read grid
        result = grid[5][3];
    }
    CHECK_EQ(result, 1);
}

CASE(copy_back_after_a_host_write) {
    int *a = allocate_sequence(N);
#pragma omp target enter data map(to : a[0 : N])
#pragma omp target
    for (int i = 0; i < N; i++)
        a[i] *= 2;
    a[0] = 99;
#pragma omp target update to(a[0 : 1]) if (!BUG)
#pragma omp target exit data map(from : a[0 : N]) // expect: lost-update a[0:N]
    CHECK_EQ(a[0], 99);
}

CASE(copy_back_of_the_half_that_the_host_computed) {
    int n = 1 << 16, *a = allocate_sequence(n), copied = BUG ? n : n / 2;
#pragma omp target data map(to : a[0 : n])
    {
        for (int i = n / 2; i < n; i++)
            a[i] = -1;
#pragma omp target
        for (int i = 0; i < n / 2; i++)
            a[i] = -1;
#pragma omp target update from(a[0 : copied]) // expect: lost-update a[0:copied]
    }
    CHECK_EQ(a[n - 1], -1);
}

CASE(changed_part_is_never_read) {
    int *a = allocate_sequence(N);
#pragma omp target data map(to : a[0 : N])
    {
        a[N - 1] = -1;
        CHECK_EQ(compute_device_sum(a, N - 1), 498501);
    }
}

CASE(changed_and_changed_back) {
    int *a = allocate_sequence(N);
#pragma omp target data map(to : a[0 : N])
    {
        a[N - 1] = -1;
        CHECK_EQ(compute_device_sum(a, 2), 1);
        a[N - 1] = N - 1;
        CHECK_EQ(compute_device_sum(a, N), 499500);
    }
}

CASE(cleared_on_the_host_then_rewritten_with_the_same_values) {
    int n = 1 << 14, *a = allocate_sequence(n);
#pragma omp target data map(tofrom : a[0 : n])
    for (int iteration = 0; iteration < 8; iteration++) {
        memset(a, 0, n * sizeof *a);
#pragma omp target parallel for num_threads(4) schedule(static, 4)
        for (int i = 0; i < n; i++)
            a[i] = i;
        CHECK_EQ(compute_device_sum(a, n), (long)n * (n - 1) / 2);
#pragma omp target update from(a[0 : n])
    }
}

CASE(host_changes_another_field) {
    struct { float mass, label; } bodies[256];
    float doubled[256];
    for (int i = 0; i < 256; i++)
        bodies[i].mass = bodies[i].label = 1;
#pragma omp target data map(to : bodies)
    {
        for (int i = 0; i < 256; i++)
            bodies[i].label = i;
#pragma omp target map(from : doubled)
        for (int i = 0; i < 256; i++)
            doubled[i] = 2 * bodies[i].mass;
    }
    CHECK(doubled[255] == 2);
}

CASE(host_threads_share_a_page_of_variables) {
    factor = 5;
#pragma omp parallel num_threads(4)
    {
        int *private_values = allocate_sequence(N);
#pragma omp target data map(to : private_values[0 : N])
        for (int iteration = 0; iteration < 20; iteration++) {
            private_values[N - 1] = iteration;
            CHECK_EQ(compute_device_sum(private_values, 10), 45);
        }
        free(private_values);
    }
}

CASE(devices_copy_back_sequentially) {
    int a[64] = {0}, end = BUG ? 32 : 64;
#pragma omp target enter data map(to : a) device(0)
#pragma omp target enter data map(to : a) device(1)
    for (int device = 0; device < 2; device++) {
#pragma omp target device(device)
        for (int i = 0; i < (device ? end : 64); i++)
            a[i] = device + 1;
    }
#pragma omp target exit data map(from : a) device(0)
#pragma omp target exit data map(from : a) device(1) // expect: lost-update a
    CHECK_EQ(a[63], 2);
}

CASE(section_lies_far_from_its_base) {
    int far = 1 << 22, *a = calloc(far + 8, sizeof *a), other[8] = {0}, result = 0;
#pragma omp target data map(to : other, a[far : 8])
    {
        a[far + 1] = 1;
#pragma omp target update to(a[far : 8]) if (!BUG)
#pragma omp target map(from : result) // expect: stale-read a[far:8]
        result = a[far + 1];
    }
    CHECK_EQ(result, 1);
}

typedef struct { int length, *data; } row;
#pragma omp declare mapper(row r) map(r, r.data[0 : r.length])

CASE(one_construct_copies_the_same_bytes_back_twice) {
    int shared[2] = {0, 0};
    row rows[2] = {{2, shared}, {2, shared}};
#pragma omp target data map(rows[0 : 2])
#pragma omp target
    rows[1].data[1] = 5;
    CHECK_EQ(shared[1], 5);
}

CASE(each_device_returns_its_own_variable) {
    for (int device = 0; device < 2; device++) {
#pragma omp target device(device)
        factor = 50 + device;
    }
    for (int device = 0; device < 2; device++) {
#pragma omp target update from(factor) device(device)
        CHECK_EQ(factor, 50 + device);
    }
}

enum { CHUNK_COUNT = 16, CHUNK_LENGTH = 100 };

static void increment_chunk(int *a, int start) {
#pragma omp target update to(a[start : CHUNK_LENGTH])
#pragma omp target teams distribute parallel for
    for (int i = start; i < start + CHUNK_LENGTH; i++)
        a[i]++;
#pragma omp target update from(a[start : CHUNK_LENGTH])
}

// The host writes and reads some chunks while kernels process adjacent chunks.
CASE(chunks_flow_through_a_pipeline) {
    int *a = allocate_sequence(CHUNK_COUNT * CHUNK_LENGTH);
#pragma omp target data map(alloc : a[0 : CHUNK_COUNT * CHUNK_LENGTH])
    for (int iteration = 0; iteration < 5; iteration++) {
#pragma omp parallel for num_threads(4)
        for (int start = 0; start < CHUNK_COUNT * CHUNK_LENGTH; start += CHUNK_LENGTH) {
            for (int i = start; i < start + CHUNK_LENGTH; i++)
                a[i] = iteration;
            increment_chunk(a, start);
            CHECK_EQ(a[start], iteration + 1);
        }
    }
}

int counters[3];
#pragma omp declare target to(counters)

// Each of these accesses is single-stepped, since its page also contains stale bytes that are never read.
CASE(threads_share_a_watched_page) {
    enum { THREAD_COUNT = 4, ITERATION_COUNT = 100 };
    struct {
        long count;
        double sum;
        unsigned char bytes[THREAD_COUNT];
        short copies[THREAD_COUNT][24];
        int unread, late;
    } s = {0};
    int observed = 0;
#pragma omp target data map(tofrom : s.count, s.sum, s.bytes, s.copies) map(to : s.unread, s.late)
    {
        s.unread = s.late = counters[2] = 1;
#pragma omp target update to(s.late) if (!BUG)
#pragma omp target parallel for num_threads(THREAD_COUNT) map(tofrom : observed) // expect: stale-read s.late
        for (int thread = 0; thread < THREAD_COUNT; thread++) {
            for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp atomic
                s.count += 3;
#pragma omp atomic
                s.sum += 0.5;
#pragma omp atomic
                counters[0]++;
                s.bytes[thread] += 1;
            }
            for (int i = 0; i < 24; i++)
                s.copies[thread][i] = (short)(i * thread - 300);
            if (thread == THREAD_COUNT - 1)
                observed = s.late;
        }
    }
#pragma omp target update from(counters[0 : 1])
    CHECK(s.count == 3 * THREAD_COUNT * ITERATION_COUNT && s.sum == THREAD_COUNT * ITERATION_COUNT / 2 &&
          counters[0] == THREAD_COUNT * ITERATION_COUNT);
    CHECK(s.bytes[0] == ITERATION_COUNT && s.bytes[THREAD_COUNT - 1] == ITERATION_COUNT &&
          s.copies[3][23] == 69 - 300 && observed == 1);
}

CASE(stale_bytes_are_read_by_a_long_memcpy) {
    enum { LONG = 1 << 16 };
    int *a = allocate_sequence(LONG), *b = allocate_sequence(LONG), bytes = LONG * sizeof *a;
#pragma omp target data map(to : a[0 : LONG])
    {
        a[40001] = -1;
#pragma omp target update to(a[40001 : 1]) if (!BUG)
#pragma omp target map(from : b[0 : LONG]) // expect: stale-read a[0:LONG]
        __builtin_memcpy(b, a, bytes);
    }
    CHECK_EQ(b[40001], -1);
}
