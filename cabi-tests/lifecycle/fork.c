// A forked child can use the CPU devices, but not a GPU that its parent has initialized.
#include "../support/cases.h"
#include "../support/device.h"
#include "../support/worker_threads.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHILD_TIMEOUT_SECONDS = 10 };

// Returns the wait status of a child that runs `body`. SIGALRM terminates a child that hangs.
static int run_in_child(int (*body)(void)) {
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_TIMEOUT_SECONDS);
        _exit(!body());
    }
    waitpid(child, &status, 0);
    return status;
}

static int inherited;

static int increment_the_inherited_mapping(void) {
#pragma omp target map(present, alloc : inherited)
    inherited++;
    return get_device_int(&inherited) == 2;
}

CASE_IF(child_gets_its_own_copy_of_the_device, IS_CPU_DEVICE) {
    inherited = 1;
#pragma omp target data map(to : inherited)
    {
        CHECK_EQ(run_in_child(increment_the_inherited_mapping), 0);
        CHECK_EQ(get_device_int(&inherited), 1);
    }
}

static int offload_on_the_last_device(void) {
    omp_set_default_device(omp_get_num_devices() - 1);
    return run_test_region();
}

CASE_IF(child_starts_a_device_of_its_own, IS_CPU_DEVICE) {
    CHECK(run_test_region());
    CHECK_EQ(run_in_child(offload_on_the_last_device), 0);
}

static int shared_input[4096] = {[4095] = 1};

// The child maps the same array, which another thread may have been copying at the fork.
static int read_the_shared_input(void) {
    int observed = 0;
#pragma omp target map(to : shared_input) map(from : observed)
    observed = shared_input[4095];
    return observed == 1;
}

static void fork_during_background_work(int (*step)(void)) {
    struct background_thread *first = start_background_thread(step), *second = start_background_thread(step);
    for (int i = 0; i < 50 && CHECK_EQ(run_in_child(step), 0); i++)
        continue;
    stop_background_thread(first);
    stop_background_thread(second);
}

CASE_IF(fork_while_other_threads_offload, IS_CPU_DEVICE) { fork_during_background_work(run_test_region); }

CASE_IF(fork_while_other_threads_map_the_same_data, IS_CPU_DEVICE) {
    fork_during_background_work(read_the_shared_input);
}

static int do_nothing(void) { return 1; }

CASE(parent_continues_after_a_fork) {
    CHECK(run_test_region());
    CHECK_EQ(run_in_child(do_nothing), 0);
    CHECK(run_test_region());
}

CASE_IF(child_cannot_use_the_gpu, !IS_CPU_DEVICE) {
    CHECK(run_test_region());
    int status = run_in_child(run_test_region);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    CHECK(run_test_region());
}
