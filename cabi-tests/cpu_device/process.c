// Offloading leaves the process's signals, descriptors, stacks and lifetime to the program.
#define _GNU_SOURCE
#include "cases.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

// Starts each kind of thread that the runtime has: for large copies, for teams, and for parallel regions.
static void run_threaded_regions(void) {
    size_t size = 16 << 20;
    char *data = calloc(size, 1);
    int sum = 0;
#pragma omp target map(tofrom : data[0 : size])
    data[0] = 1;
#pragma omp target teams distribute parallel for num_teams(2) thread_limit(2) reduction(+ : sum)
    for (int index = 0; index < 100; index++)
        sum++;
#pragma omp target parallel num_threads(5) reduction(+ : sum)
    sum++;
    CHECK(data[0] == 1 && sum == 105);
    free(data);
}

static int count_descriptors(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        count += fcntl(descriptor, F_GETFD) != -1;
    return count;
}

static void check_child_succeeds(void (*run)(void)) {
    int status = -1;
    if (fork() == 0)
        alarm(30), run(), exit(failed_checks != 0);
    wait(&status);
    CHECK_EQ(status, 0);
}

CASE(signal_that_is_blocked_after_a_region_stays_pending) {
    run_threaded_regions();
    sigset_t signals, previous;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, &previous);
    CHECK(!sigismember(&previous, SIGUSR1) && !sigismember(&previous, SIGTERM));
    kill(getpid(), SIGUSR1);
    usleep(50000);
    int received = 0;
    sigwait(&signals, &received);
    CHECK_EQ(received, SIGUSR1);
}

CASE(no_descriptor_stays_open) {
    int initial_count = count_descriptors();
    run_threaded_regions();
    CHECK_EQ(count_descriptors(), initial_count);
}

static void print_to_closed_stdout(void) {
    close(STDOUT_FILENO);
    int step_count = 0;
    for (int step = 0; step < 5000; step++) {
#pragma omp target map(tofrom : step_count)
        step_count++;
        printf("step %d is complete\n", step);
    }
    CHECK_EQ(step_count, 5000);
}

CASE(output_to_a_closed_stdout_is_discarded) { check_child_succeeds(print_to_closed_stdout); }

static void *run_regions_in_thread(void *unused) { return run_threaded_regions(), NULL; }

CASE(first_region_on_a_stack_of_16_kib) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    CHECK_EQ(pthread_attr_setstacksize(&attributes, 16 << 10), 0);
    pthread_create(&thread, &attributes, run_regions_in_thread, NULL);
    pthread_join(thread, NULL);
}

static int is_work_complete;

static void exit_with_result(void) { _exit(failed_checks != 0 || !is_work_complete); }

static void *outlive_main_thread(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    usleep(100000);
    run_threaded_regions();
    usleep(100000);
    is_work_complete = 1;
    return NULL;
}

static void exit_main_thread_first(void) {
    pthread_t thread;
    atexit(exit_with_result);
    pthread_create(&thread, NULL, outlive_main_thread, (void *)pthread_self());
    pthread_exit(NULL);
}

static void exit_main_thread_last(void) {
    atexit(exit_with_result);
    run_threaded_regions();
    is_work_complete = 1;
    pthread_exit(NULL);
}

CASE(first_region_after_main_has_called_pthread_exit) { check_child_succeeds(exit_main_thread_first); }

CASE(process_ends_with_its_last_own_thread) { check_child_succeeds(exit_main_thread_last); }

CASE(threaded_regions_on_both_sides_of_a_fork) {
    run_threaded_regions();
    check_child_succeeds(run_threaded_regions);
    run_threaded_regions();
}

CASE(deferred_region_has_a_large_stack) {
    int sum = 0;
#pragma omp target teams nowait map(tofrom : sum)
    {
        volatile char scratch[3 << 20];
        for (int index = sizeof scratch - 1; index >= 0; index -= 1024)
            scratch[index] = 1;
        sum = scratch[1023] + scratch[sizeof scratch - 1];
    }
    while (!__atomic_load_n(&sum, __ATOMIC_RELAXED))
        usleep(1000);
#pragma omp taskwait
    CHECK_EQ(sum, 2);
}

CASE(many_libraries_on_every_device) {
    enum { LIBRARY_COUNT = 40 };
    int source = open(getenv("LIBRARY"), O_RDONLY), value = 0;
    // Each library needs a descriptor of this test's own, since the loader tells libraries apart by path.
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIBRARY_COUNT + 16, LIBRARY_COUNT + 16});
    for (int index = 0; index < LIBRARY_COUNT; index++) {
        char path[64];
        int copy = memfd_create("library", 0);
        sendfile(copy, source, &(off_t){0}, 1 << 24);
        snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
        int (*increment_on_device)(int, int) = dlsym(dlopen(path, RTLD_NOW), "increment_on_device");
        for (int device = 0; device < omp_get_num_devices(); device++)
            value = increment_on_device(value, device);
    }
    CHECK_EQ(value, LIBRARY_COUNT * 4);
}
