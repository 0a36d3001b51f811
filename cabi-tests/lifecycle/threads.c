// Many threads and tasks on the same mappings, and their memory usage.
#include "../support/cases.h"
#include "../support/device.h"
#include "../support/footprint.h"
#include "../support/worker_threads.h"

enum { THREAD_COUNT = 8, ITERATION_COUNT = 1500, LENGTH = 256 };

static pthread_barrier_t barrier;

static void *offload_after_the_barrier(void *index) {
    pthread_barrier_wait(&barrier);
    CHECK(run_test_region());
    return NULL;
}

CASE(threads_race_to_start_the_device) {
    pthread_barrier_init(&barrier, NULL, THREAD_COUNT);
    run_on_threads(THREAD_COUNT, offload_after_the_barrier);
}

static int shared_values[LENGTH];
static struct {
    int length, *data;
} shared = {LENGTH, shared_values};

static void *read_through_the_shared_struct(void *index) {
    uintptr_t host_pointer = (uintptr_t)shared_values;
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        int is_correct = 0;
#pragma omp target map(to : shared, shared.data[0 : LENGTH]) map(from : is_correct)
        is_correct =
            (uintptr_t)shared.data != host_pointer && shared.length == LENGTH && is_sequence(shared.data, LENGTH, 1);
        CHECK(is_correct);
    }
    return NULL;
}

CASE(no_thread_sees_a_struct_before_it_is_copied_and_attached) {
    fill_sequence(shared_values, LENGTH, 1);
    run_on_threads(4, read_through_the_shared_struct);
    CHECK(!is_present(&shared) && !is_present(shared_values));
}

static void *copy_the_shared_struct_back(void *index) {
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp target data map(tofrom : shared, shared.data[0 : LENGTH])
        CHECK(*(int *volatile *)&shared.data == shared_values);
    }
    return NULL;
}

CASE(host_never_sees_a_device_pointer) { run_on_threads(4, copy_the_shared_struct_back); }

static int counters[LENGTH];

static void *increment_thread_counter(void *index) {
    intptr_t thread_index = (intptr_t)index;
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#pragma omp target map(tofrom : counters)
        counters[thread_index]++;
    }
    return NULL;
}

// The mapping is repeatedly removed and recreated. An upload reordered before a download would lose increments.
CASE(no_copy_back_is_lost) {
    run_on_threads(4, increment_thread_counter);
    for (int i = 0; i < 4; i++)
        CHECK_EQ(counters[i], ITERATION_COUNT);
    CHECK(!is_present(counters));
}

static void *offload_once(void *index) {
    CHECK(run_test_region());
    return NULL;
}

static void start_short_lived_threads(void) { run_on_threads(4, offload_once); }

CASE(thousands_of_short_lived_threads) { check_constant_footprint(start_short_lived_threads, 500); }

static void offload_at_thread_exit(void *done) { *(int *)done = run_test_region(); }

static pthread_key_t key;
static int done_at_thread_exit;

static void *offload_now_and_at_exit(void *index) {
    CHECK(run_test_region());
    pthread_setspecific(key, &done_at_thread_exit);
    return NULL;
}

// At that point the runtime's thread-local state has been destroyed.
CASE(region_in_a_thread_exit_destructor) {
    pthread_key_create(&key, offload_at_thread_exit);
    run_on_threads(1, offload_now_and_at_exit);
    CHECK(done_at_thread_exit);
}

static void run_a_hundred_tasks(void) {
    int results[100];
    for (int i = 0; i < 100; i++) {
#pragma omp target map(from : results[i : 1]) nowait
        results[i] = i;
    }
#pragma omp taskwait
    CHECK(is_sequence(results, 100, 0));
}

CASE(thousands_of_nowait_tasks) { check_constant_footprint(run_a_hundred_tasks, 20); }
