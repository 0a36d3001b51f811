// A kernel that polls a variable, which another thread updates. A simulated driver needs OFFRAMP_SIM_EAGER=1.
#include "cases.h"
#include "simulator.h"
#include <pthread.h>
#include <unistd.h>

static int stop_flag;

static int starts_work_eagerly(void) { return !is_simulated() || getenv("OFFRAMP_SIM_EAGER"); }

static void *request_stop(void *unused) {
    while (!omp_target_is_present(&stop_flag, omp_get_default_device()))
        usleep(1000);
    usleep(50000);
    stop_flag = 1;
#pragma omp target update to(stop_flag)
    return NULL;
}

CASE_IF(update_reaches_a_variable_that_a_blocking_region_mapped, starts_work_eagerly()) {
    pthread_t thread;
    int last_value = stop_flag = 0;
    pthread_create(&thread, NULL, request_stop, NULL);
#pragma omp target map(to : stop_flag) map(from : last_value)
    while (!(last_value = *(volatile int *)&stop_flag)) {
    }
    pthread_join(thread, NULL);
    CHECK_EQ(last_value, 1);
}

CASE_IF(update_reaches_a_variable_that_a_target_task_mapped, starts_work_eagerly()) {
    int last_value = stop_flag = 0;
#pragma omp target map(to : stop_flag) map(from : last_value) nowait
    while (!(last_value = *(volatile int *)&stop_flag)) {
    }
    request_stop(NULL);
#pragma omp taskwait
    CHECK_EQ(last_value, 1);
}
