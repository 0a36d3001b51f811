// Offloading during process exit. A case only sets up the state and the exit status is the result, so run one per
// process.
#include "../support/cases.h"
#include "../support/device.h"
#include "../support/worker_threads.h"

#include <unistd.h>

int device_counter;
#pragma omp declare target to(device_counter)

static int mapped_until_the_end = 5;

// Delays exit, so that running threads can access any state that has been destroyed.
__attribute__((destructor(101))) static void delay_exit(void) { usleep(2000); }

CASE(return_from_main_while_threads_offload) {
    start_background_thread(run_test_region);
    start_background_thread(run_test_region);
}

static void *exit_after_delay(void *name) {
    usleep(2000);
    printf("ok %s\n", (const char *)name);
    exit(0);
}

CASE(another_thread_exits_while_main_offloads) {
    pthread_t thread;
    CHECK(run_test_region());
    pthread_create(&thread, NULL, exit_after_delay, (void *)__func__);
    while (run_test_region())
        continue;
    abort();
}

CASE(return_from_main_with_nowait_regions_pending) {
    static int results[200][64];
    CHECK(run_test_region());
    for (int i = 0; i < 200; i++) {
#pragma omp target map(from : results[i : 1]) nowait
        fill_sequence(results[i], 64, i);
    }
}

static void prepare_device_state(void) {
#pragma omp target enter data map(to : mapped_until_the_end)
#pragma omp target
    device_counter = 10;
}

// On the host or on a reinitialized device, the region would not see the values from prepare_device_state.
static void use_device_state(void) {
    int sum = 0;
    mapped_until_the_end = 0;
#pragma omp target map(to : mapped_until_the_end) map(from : sum)
    sum = device_counter + mapped_until_the_end;
    if (!CHECK_EQ(sum, 15))
        _exit(1);
}

static void run_first_region(void) {
    int on_host = 1;
#pragma omp target map(from : on_host)
    on_host = omp_is_initial_device();
    if (!CHECK(!on_host))
        _exit(1);
}

static void (*destructor_action)(void);

__attribute__((destructor)) static void run_destructor_action(void) {
    if (destructor_action)
        destructor_action();
}

CASE(region_in_an_atexit_handler) {
    atexit(use_device_state);
    prepare_device_state();
}

CASE(region_in_a_destructor_function) {
    destructor_action = use_device_state;
    prepare_device_state();
}

CASE(first_region_in_a_destructor_function) { destructor_action = run_first_region; }
