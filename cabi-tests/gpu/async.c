// Each way to observe a deferred construct, under OFFRAMP_ASYNC=1. A simulated driver runs work only when asked about
// it, so an observer without its rule sees a stale value. Each case needs a process of its own.
#include "cases.h"
#include "device.h"
#include "simulator.h"
#include "vendor_library.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEVICE omp_get_default_device()
#define HOST omp_get_initial_device()

void *llvm_omp_target_lock_mem(void *, size_t, int);
void *llvm_omp_target_alloc_host(size_t, int), *llvm_omp_target_alloc_shared(size_t, int);

enum { MAX_DEFERRED_DEPTH = 1024, LARGE_COUNT = 1 << 20 };

static int counter;

static int has_pending_work(void) { return SIM(count_pending_work)() > 0; }

static void increment_counter(void) {
#pragma omp target map(present, alloc : counter)
    counter++;
}

// Leaves the device's `counter` at 1, by a kernel that has not run.
static void defer_increment(void) {
#pragma omp target enter data map(to : counter)
    increment_counter();
    CHECK(has_pending_work());
}

static int download_counter(void) {
#pragma omp target update from(counter)
    return counter;
}

CASE(kernels_uploads_and_firstprivate_copies_make_no_wait) {
    enum { ITERATION_COUNT = 200 };
    struct {
        int values[40];
    } step = {{0}};
    int input = 0;
    defer_increment();
#pragma omp target enter data map(to : input)
    download_counter();
    long waits = count_waits(), calls = count_driver_calls();
    for (int i = 0; i < ITERATION_COUNT; i++)
        increment_counter();
    CHECK_EQ(count_driver_calls() - calls, ITERATION_COUNT);
    for (int i = 0; i < ITERATION_COUNT; i++) {
        input = i, step.values[39] = 2 * i;
#pragma omp target update to(input)
#pragma omp target map(present, alloc : counter, input) firstprivate(step)
        counter += input + step.values[39];
    }
    CHECK_EQ(count_waits() - waits, 0);
    CHECK_EQ(download_counter(), 1 + ITERATION_COUNT + 3 * ITERATION_COUNT * (ITERATION_COUNT - 1) / 2);
    CHECK_EQ(count_waits() - waits, 1);
}

CASE(download_waits) {
    defer_increment();
    CHECK_EQ(download_counter(), 1);
    increment_counter();
#pragma omp target exit data map(from : counter)
    CHECK_EQ(counter, 2);
}

// Hides a device address from the runtime, which has no rule for this.
static int *get_address_from_kernel(void) {
    uintptr_t address = 0;
#pragma omp target map(present, alloc : counter) map(from : address)
    address = (uintptr_t)&counter;
    return (int *)address;
}

CASE(memcpy_waits) {
    defer_increment();
    int value = 0, *address = get_address_from_kernel();
    increment_counter();
    CHECK(has_pending_work());
    copy_from_device(&value, address, sizeof value);
    CHECK_EQ(value, 2);
}

CASE(peer_copy_is_ordered_on_both_devices) {
    int copy = 0;
    uintptr_t copy_address = 0;
#pragma omp target enter data map(to : copy) device(1)
#pragma omp target map(present, alloc : copy) map(from : copy_address) device(1)
    copy_address = (uintptr_t)&copy;
    defer_increment();
    int *address = get_address_from_kernel();
    increment_counter();
#pragma omp target map(present, alloc : copy) device(1)
    copy = -1;
    CHECK_EQ(omp_target_memcpy((void *)copy_address, address, sizeof copy, 0, 0, 1, 0), 0);
#pragma omp target update from(copy) device(1)
    CHECK_EQ(copy, 2);
}

// The pool is empty, so each block that is unmapped goes back to the driver, which checks that no queued work uses it.
CASE(unmapped_memory_outlasts_its_kernels) {
    static int values[LARGE_COUNT];
    defer_increment();
    long initial_bytes = SIM(get_live_bytes)("device");
    for (int i = 0; i < 20; i++) {
#pragma omp target map(present, alloc : counter) map(alloc : values)
        counter += values[LARGE_COUNT - 1] = i;
        CHECK(SIM(get_live_bytes)("device") - initial_bytes < 4 * sizeof values);
    }
    CHECK(has_pending_work());
    CHECK_EQ(download_counter(), 191);
}

CASE(pause_resource_waits) {
    defer_increment();
    CHECK_EQ(omp_pause_resource(omp_pause_soft, DEVICE), 0);
    CHECK(!has_pending_work());
}

CASE(unloading_waits) {
    void *library = dlopen(getenv("PLUGIN"), RTLD_NOW);
    ((void (*)(void))dlsym(library, "plugin_run_empty_region"))();
    CHECK(has_pending_work());
    CHECK_EQ(dlclose(library), 0);
    CHECK(!has_pending_work());
}

CASE(fork_waits) {
    defer_increment();
    if (fork() == 0)
        _exit(0);
    CHECK(!has_pending_work());
    wait(NULL);
}

static void check_exit(void) {
    int had_pending_work = has_pending_work();
    increment_counter();
    if (had_pending_work || has_pending_work())
        _exit(1);
}

CASE(exit_waits_and_ends_deferral) {
    omp_get_num_devices();
#pragma omp target update to(counter) nowait
#pragma omp taskwait
    atexit(check_exit);
    defer_increment();
}

static void *run_other_thread(void *unused) {
    increment_counter();
    CHECK_EQ(download_counter(), 2);
    return NULL;
}

CASE(another_thread_is_ordered) {
    pthread_t thread;
    defer_increment();
    pthread_create(&thread, NULL, run_other_thread, NULL);
    pthread_join(thread, NULL);
}

CASE(target_task_is_ordered) {
    defer_increment();
    for (int i = 1; i < 4; i++) {
        int value = 0;
#pragma omp target map(present, alloc : counter) map(from : value) nowait
        value = counter;
#pragma omp taskwait
        CHECK_EQ(value, i);
        increment_counter();
    }
}

static void check_source_reuse(int *source, int count) {
    int last = 0;
    source[count - 1] = 7;
#pragma omp target enter data map(to : source[0 : count])
    source[count - 1] = 8;
#pragma omp target map(from : last)
    last = source[count - 1];
#pragma omp target exit data map(release : source[0 : count])
    CHECK_EQ(last, 7);
}

CASE(upload_source_may_be_reused) {
    static int source[LARGE_COUNT];
    defer_increment();
    check_source_reuse(source, 16);
    check_source_reuse(source + 16, LARGE_COUNT - 16);
    check_source_reuse(allocate_pinned_with_vendor_library(sizeof source), LARGE_COUNT);
}

// The kernel reaches `visible` through a pointer in mapped data.
static void check_host_visible_memory(int *visible) {
    struct {
        int *pointer;
    } holder = {visible};
    *visible = 0;
#pragma omp target map(to : holder)
    *holder.pointer = 5;
    CHECK_EQ(*visible, 5);
}

CASE(pinned_memory_ends_deferral) {
    defer_increment();
    check_host_visible_memory(llvm_omp_target_alloc_host(sizeof(int), DEVICE));
}

CASE(managed_memory_ends_deferral) {
    defer_increment();
    check_host_visible_memory(llvm_omp_target_alloc_shared(sizeof(int), DEVICE));
}

CASE(locked_memory_ends_deferral) {
    static int locked[1024];
    defer_increment();
    CHECK(llvm_omp_target_lock_mem(locked, sizeof locked, DEVICE));
    increment_counter();
    CHECK(!has_pending_work());
}

// A library may keep the address, and use it after later kernels.
static void check_exposed_address(const int *address) {
    CHECK_EQ(read_with_vendor_library(address), 1);
    increment_counter();
    CHECK_EQ(read_with_vendor_library(address), 2);
}

CASE(use_device_ptr_ends_deferral) {
    int *pointer = &counter;
    defer_increment();
#pragma omp target data use_device_ptr(pointer)
    check_exposed_address(pointer);
}

CASE(use_device_addr_ends_deferral) {
    int *address;
    defer_increment();
#pragma omp target data use_device_addr(counter)
    address = &counter;
    check_exposed_address(address);
}

CASE(get_mapped_ptr_ends_deferral) {
    defer_increment();
    check_exposed_address(get_mapped_ptr(&counter));
}

CASE(association_ends_deferral) {
    int alias;
    defer_increment();
    int *address = get_address_from_kernel();
#pragma omp target map(present, alloc : counter)
    counter = 0;
    increment_counter();
    CHECK_EQ(omp_target_associate_ptr(&alias, address, sizeof alias, 0, DEVICE), 0);
    check_exposed_address(address);
}

CASE(interop_ends_deferral) {
    omp_interop_t object;
    defer_increment();
#pragma omp interop init(targetsync : object)
    CHECK(!has_pending_work());
    increment_counter();
    CHECK(!has_pending_work());
}

// This program imports dlopen, so it may have loaded any library.
CASE(target_alloc_ends_deferral) {
    defer_increment();
    int *block = omp_target_alloc(sizeof *block, DEVICE);
#pragma omp target is_device_ptr(block)
    *block = 9;
    CHECK_EQ(read_with_vendor_library(block), 9);
}

CASE(get_wtime_waits) {
    defer_increment();
    CHECK(omp_get_wtime() > 0);
    CHECK(!has_pending_work());
}

CASE(queue_depth_is_bounded) {
    long max_depth = 0;
    defer_increment();
    for (int i = 0; i < 3 * MAX_DEFERRED_DEPTH; i++) {
        increment_counter();
        long depth = SIM(count_pending_work)();
        max_depth = depth > max_depth ? depth : max_depth;
    }
    CHECK(max_depth > MAX_DEFERRED_DEPTH / 2 && max_depth <= MAX_DEFERRED_DEPTH + 1);
}
