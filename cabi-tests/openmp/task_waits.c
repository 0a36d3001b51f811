// libomp never sees a target task, yet each way of waiting covers exactly the tasks that it should. For the CPU device.
#include "../support/cases.h"
#include "../support/footprint.h"

#include <dlfcn.h>
#include <omp.h>
#include <stdint.h>
#include <unistd.h>

static void increment_in_slow_region(int *value) {
#pragma omp target map(tofrom : value[0 : 1]) depend(inout : value[0]) nowait
    usleep(20000), ++*value;
}

static void *load_function(const char *name) {
    void *library = dlopen(getenv("LIBRARY"), RTLD_NOW), *function = library ? dlsym(library, name) : NULL;
    if (!function)
        fprintf(stderr, "%s\n", dlerror()), exit(1);
    return function;
}

static void check_reader_opened_during_a_region(const char *name) {
    int value = 0;
    increment_in_slow_region(&value);
    CHECK_EQ(((int (*)(int *))load_function(name))(&value), 1);
#pragma omp taskwait
}

CASE(task_of_a_new_library_follows_a_region) { check_reader_opened_during_a_region("read_in_task"); }

CASE(taskwait_of_a_new_library_follows_a_region) { check_reader_opened_during_a_region("read_after_taskwait"); }

CASE(region_follows_the_task_of_a_library) {
    int value = 0, copy = -1;
#pragma omp parallel num_threads(2)
#pragma omp single
    {
        increment_in_slow_region(&value);
        ((void (*)(int *))load_function("increment_in_slow_task"))(&value);
#pragma omp target map(to : value) map(from : copy) depend(in : value) nowait
        copy = value;
    }
    CHECK_EQ(copy, 2);
}

// The kernel ends only when the host sets `flag`, which it reads in place.
static void submit_polling_region(volatile int *flag) {
    uintptr_t address = (uintptr_t)flag;
#pragma omp target nowait
    while (!*(volatile int *)address)
        usleep(100);
}

CASE(taskgroup_waits_for_its_own_regions_only) {
    volatile int flag = 0;
    int value = 0;
    submit_polling_region(&flag);
#pragma omp taskgroup
    increment_in_slow_region(&value);
    CHECK_EQ(value, 1);
    submit_polling_region(&flag);
    ((void (*)(void (*)(int *), int *))load_function("call_in_taskgroup"))(increment_in_slow_region, &value);
    CHECK_EQ(value, 2);
    flag = 1;
#pragma omp taskwait
}

CASE(dependences_wait_for_their_own_regions_only) {
    volatile int flag = 0;
    int value = 0;
    submit_polling_region(&flag);
    increment_in_slow_region(&value);
#pragma omp task depend(inout : value) shared(value)
    value *= 10;
    increment_in_slow_region(&value);
#pragma omp taskwait depend(in : value)
    CHECK_EQ(value, 11);
    flag = 1;
#pragma omp taskwait
}

CASE(region_is_included_in_a_final_task) {
    int value = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
#pragma omp task final(1)
    {
        increment_in_slow_region(&value);
        CHECK_EQ(value, 1);
    }
}

CASE(region_follows_a_cancelled_task) {
    int value = 0;
    CHECK(omp_get_cancellation());
#pragma omp parallel num_threads(2)
#pragma omp single
#pragma omp taskgroup
    {
#pragma omp task depend(out : value)
        {
            usleep(20000);
#pragma omp cancel taskgroup
        }
#pragma omp task depend(inout : value)
        value += 10;
        increment_in_slow_region(&value);
    }
    CHECK(value <= 1);
}

CASE(parallel_region_of_one_thread_waits_for_its_regions) {
    int outer = 0, inner = 0;
#pragma omp parallel num_threads(1)
    {
        increment_in_slow_region(&outer);
#pragma omp parallel num_threads(1)
        increment_in_slow_region(&inner);
        CHECK_EQ(inner, 1);
    }
    CHECK_EQ(outer, 1);
}

// The pause lets a worker end the batch.
static void poll_for_a_region(void) {
    static volatile int count;
    int expected = count + 1;
    uintptr_t address = (uintptr_t)&count;
#pragma omp target nowait
    ++*(volatile int *)address;
    while (count != expected)
        usleep(50);
    usleep(300);
}

// libomp takes memory in blocks of 1 MiB, or about 1,000 tasks.
CASE(regions_that_are_never_waited_for_do_not_leak) { check_constant_footprint(poll_for_a_region, 1100); }

typedef struct {
    void *shareds, *entry;
    int part_id;
    int (*destructor)(int, void *);
    void *priority;
} AbiTask;

int __kmpc_global_thread_num(void *location);
AbiTask *__kmpc_omp_target_task_alloc(void *, int, int, size_t, size_t, int (*)(int, void *), int64_t);
void __kmpc_omp_task_begin_if0(void *, int, AbiTask *), __kmpc_omp_task_complete_if0(void *, int, AbiTask *);

static int call_count;
static int count_call(int thread, void *task) { return ++call_count; }

// What a compiler emits for `nowait(0)`, if it allocates the task as for `nowait(1)`.
CASE(undeferred_target_task_is_destroyed) {
    enum { TIED = 1, HAS_DESTRUCTOR = 8 };
    int thread = __kmpc_global_thread_num(NULL);
    AbiTask *task = __kmpc_omp_target_task_alloc(NULL, thread, TIED | HAS_DESTRUCTOR, sizeof *task, 8, count_call, -1);
    task->destructor = count_call;
    __kmpc_omp_task_begin_if0(NULL, thread, task);
    __kmpc_omp_task_complete_if0(NULL, thread, task);
    CHECK_EQ(call_count, 1);
}
