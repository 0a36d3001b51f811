// Device numbers and names, the default device, several devices at once, and pausing.
#include "../support/cases.h"
#include "../support/device.h"

#include <pthread.h>
#include <sched.h>

#define HOST omp_get_initial_device()
#define SEVERAL_DEVICES (omp_get_num_devices() > 1)

CASE(host_comes_after_the_devices) {
    CHECK(omp_get_num_devices() >= 1);
    CHECK_EQ(HOST, omp_get_num_devices());
    CHECK_EQ(omp_get_device_num(), HOST);
    CHECK(omp_is_initial_device());
}

CASE_IF(there_are_four_cpu_devices, IS_CPU_DEVICE) { CHECK_EQ(omp_get_num_devices(), 4); }

CASE(region_runs_on_a_device) {
    int on_host = 1;
#pragma omp target map(from : on_host)
    on_host = omp_is_initial_device();
    CHECK(!on_host);
}

CASE(initial_device_number_runs_the_region_on_the_host) {
    int x = 1, on_host = 0;
#pragma omp target data map(to : x) device(HOST)
    {
        CHECK(!is_present(&x));
#pragma omp target map(to : x) map(from : on_host) device(HOST)
        {
            on_host = omp_is_initial_device();
            x = 2;
        }
    }
    CHECK(on_host && x == 2);
}

CASE_IF(devices_have_separate_mappings, SEVERAL_DEVICES) {
    int x = 0;
    for (int device = 0; device < omp_get_num_devices(); device++) {
        CHECK(!omp_target_is_present(&x, device));
        x = 10 * device;
#pragma omp target enter data map(to : x) device(device)
#pragma omp target map(present, alloc : x) device(device)
        x++;
    }
    for (int device = 0; device < omp_get_num_devices(); device++) {
#pragma omp target exit data map(from : x) device(device)
        CHECK_EQ(x, 10 * device + 1);
    }
}

CASE_IF(default_device_can_be_changed, SEVERAL_DEVICES) {
    int x = 0, original = omp_get_default_device();
    for (int device = 0; device < 2; device++) {
        omp_set_default_device(device);
#pragma omp target data map(to : x)
        CHECK(omp_target_is_present(&x, device) && !omp_target_is_present(&x, 1 - device));
    }
    omp_set_default_device(original);
}

CASE_IF(default_device_belongs_to_each_thread, SEVERAL_DEVICES) {
#pragma omp parallel num_threads(2)
    {
        int x = 0, device = omp_get_thread_num();
        omp_set_default_device(device);
#pragma omp barrier
#pragma omp target data map(to : x)
        CHECK(omp_target_is_present(&x, device));
    }
}

CASE_IF(kernel_gets_its_device_number, !is_simulated_gpu()) {
    for (int device = 0; device < omp_get_num_devices(); device++) {
        int number = -1;
#pragma omp target map(from : number) device(device)
        number = omp_get_device_num();
        CHECK_EQ(number, device);
    }
    CHECK_EQ(omp_get_device_num(), HOST);
}

static int count_wrong_device_numbers(int device) {
    int error_count = 0;
#pragma omp target teams num_teams(2) thread_limit(4) map(tofrom : error_count) device(device)
#pragma omp parallel num_threads(4)
    if (omp_get_device_num() != device) {
#pragma omp atomic
        error_count++;
    }
    return error_count;
}

static void check_host_device_number(void) {
#pragma omp parallel num_threads(4)
    CHECK_EQ(omp_get_device_num(), HOST);
}

// libomp uses the same worker threads for kernels and for host parallel regions.
CASE_IF(every_kernel_thread_gets_its_device_number, !is_simulated_gpu()) {
    for (int device = 0; device < omp_get_num_devices(); device++) {
        CHECK_EQ(count_wrong_device_numbers(device), 0);
        check_host_device_number();
    }
}

// These cases cover kernels that run on libomp's threads. clang 22 never finishes linking them for AMD GPUs.
#ifndef OMPCC_GPU
CASE(kernel_tasks_and_nowait_regions_get_their_device_number) {
    int numbers[8];
#pragma omp target parallel num_threads(3) map(from : numbers) device(2) nowait
#pragma omp single
    for (int i = 0; i < 8; i++) {
#pragma omp task
        numbers[i] = omp_get_device_num();
    }
#pragma omp taskwait
    for (int i = 0; i < 8; i++)
        CHECK_EQ(numbers[i], 2);
}

// clang folds a direct call to a constant.
CASE(unfolded_is_initial_device) {
    int results[2] = {1, 1};
#pragma omp target parallel for num_threads(2) map(tofrom : results)
    for (int i = 0; i < 2; i++) {
        int (*volatile is_initial_device)(void) = omp_is_initial_device;
        results[i] = is_initial_device();
    }
    int (*volatile is_initial_device)(void) = omp_is_initial_device;
    CHECK(!results[0] && !results[1] && is_initial_device());
}

static int kernels_running, host_check_done;

// CPU kernels can access host memory, so they can spin until both are running and the host has run its check.
static void *query_while_both_devices_run(void *device_as_pointer) {
    int device = (intptr_t)device_as_pointer, numbers[2] = {-1, -1};
    int *running = &kernels_running, *check_done = &host_check_done;
#pragma omp target is_device_ptr(running, check_done) map(tofrom : numbers) device(device)
    {
        __atomic_fetch_add(running, 1, __ATOMIC_SEQ_CST);
        while (!__atomic_load_n(check_done, __ATOMIC_SEQ_CST))
            continue;
#pragma omp parallel for num_threads(2)
        for (int i = 0; i < 2; i++)
            numbers[i] = omp_get_device_num();
    }
    CHECK(numbers[0] == device && numbers[1] == device);
    return NULL;
}

CASE(concurrent_devices_and_the_host_get_their_own_numbers) {
    pthread_t threads[2];
    for (intptr_t i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, query_while_both_devices_run, (void *)(i + 1));
    while (__atomic_load_n(&kernels_running, __ATOMIC_SEQ_CST) < 2)
        sched_yield();
    check_host_device_number();
    __atomic_store_n(&host_check_done, 1, __ATOMIC_SEQ_CST);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}
#endif

#if __clang_major__ >= 22
CASE(uids_name_each_device_and_the_host) {
    for (int device = 0; device <= omp_get_num_devices(); device++) {
        const char *uid = omp_get_uid_from_device(device);
        if (CHECK(uid != NULL))
            CHECK_EQ(omp_get_device_from_uid(uid), device);
    }
    CHECK_EQ(omp_get_device_from_uid("no such device"), omp_invalid_device);
    CHECK(omp_get_uid_from_device(omp_invalid_device) == NULL);
}
#endif

CASE(soft_pause_keeps_mappings) {
    int x = 1;
#pragma omp target data map(tofrom : x)
    {
        CHECK_EQ(omp_pause_resource(omp_pause_soft, omp_get_default_device()), 0);
#pragma omp target map(present, alloc : x)
        x++;
    }
    CHECK_EQ(x, 2);
}

CASE(device_works_again_after_a_hard_pause) {
    int x = 1;
#pragma omp target map(tofrom : x)
    x++;
    CHECK_EQ(omp_pause_resource(omp_pause_hard, omp_get_default_device()), 0);
#pragma omp target map(tofrom : x)
    x++;
    CHECK_EQ(x, 3);
}

#pragma omp declare target
static int count_thread_iterations(void) {
    int count = 0;
#pragma omp for
    for (int i = 0; i < 10; i++)
        count++;
    return count;
}
#pragma omp end declare target

CASE_IF(region_inside_a_host_team_is_a_team_of_one, !is_simulated_gpu()) {
#pragma omp parallel num_threads(2)
    {
        int host_thread = omp_get_thread_num(), thread = -1, threads = -1, iterations = -1;
#pragma omp target map(from : thread, threads, iterations)
        {
            thread = omp_get_thread_num();
            threads = omp_get_num_threads();
            iterations = count_thread_iterations();
        }
        CHECK(thread == 0 && threads == 1 && iterations == 10);
        CHECK_EQ(omp_get_thread_num(), host_thread);
    }
}
