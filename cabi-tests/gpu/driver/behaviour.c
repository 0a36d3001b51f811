// The behaviour and error codes of a simulated driver under documented use.
#include "driver.h"
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static const long UNINITIALIZED_PATTERN = (long)0xA5A5A5A5A5A5A5A5, FREED_PATTERN = (long)0xDDDDDDDDDDDDDDDD;

CASE(memory_is_poisoned_and_minimally_aligned) {
    initialize_device();
    long *block = allocate_device_words(1), *pinned = allocate_pinned_words(1);
    CHECK_EQ((uintptr_t)block % 512, 256);
    CHECK_EQ(read_synchronously(block, 8), UNINITIALIZED_PATTERN);
    REQUIRE_SUCCESS(free_pinned(pinned));
    CHECK_EQ(*pinned, FREED_PATTERN);
}

CASE(pinned_sources_are_read_late_and_pageable_ones_at_once) {
    initialize_device();
    long *block = allocate_device_words(2), *pinned = allocate_pinned_words(1), pageable = 1;
    REQUIRE_SUCCESS(enqueue_upload(block, pinned, 8));
    REQUIRE_SUCCESS(enqueue_upload(block + 1, &pageable, 8));
    *pinned = pageable = 2;
    CHECK_EQ(read_synchronously(block, 8), 2);
    CHECK_EQ(read_synchronously(block + 1, 8), 1);
    CHECK_EQ(offramp_sim_get_pageable_bytes(), 24);
}

CASE(only_hip_blocks_on_a_pageable_download) {
    initialize_device();
    long value = 0;
    REQUIRE_SUCCESS(enqueue_download(&value, allocate_device_words(1), 8));
    CHECK_EQ(value, IS_HIP ? UNINITIALIZED_PATTERN : 0);
}

CASE(work_waits_for_its_own_stream) {
    prepare_launch();
    long *value = allocate_pinned_words(1);
    REQUIRE_SUCCESS(LAUNCH(store_value, 0, (long)value, 7));
    REQUIRE_SUCCESS(synchronize_stream(create_stream()));
    CHECK_EQ(*value, 0);
    REQUIRE_SUCCESS(query_stream(stream));
    CHECK_EQ(*value, 7);
}

CASE(an_event_covers_only_earlier_work) {
    prepare_launch();
    long *value = allocate_pinned_words(1);
    Event event;
    REQUIRE_SUCCESS(BY_VENDOR(cuEventCreate, hipEventCreateWithFlags)(&event, 3));
    REQUIRE_SUCCESS(LAUNCH(store_value, 0, (long)value, 1));
    REQUIRE_SUCCESS(BY_VENDOR(cuEventRecord, hipEventRecord)(event, stream));
    REQUIRE_SUCCESS(LAUNCH(store_value, 0, (long)value, 2));
    REQUIRE_SUCCESS(BY_VENDOR(cuEventSynchronize, hipEventSynchronize)(event));
    CHECK_EQ(*value, 1);
}

CASE(queries_can_return_not_ready) {
    setenv("OFFRAMP_SIM_NOT_READY", "2", 1);
    initialize_device();
    REQUIRE_SUCCESS(enqueue_upload(allocate_device_words(1), allocate_pinned_words(1), 8));
    CHECK_EQ(query_stream(stream), ERROR(NOT_READY, NotReady));
    CHECK_EQ(query_stream(stream), ERROR(NOT_READY, NotReady));
    CHECK_EQ(query_stream(stream), 0);
}

static void *synchronize_on_thread(void *other) { return (void *)(long)synchronize_stream(other); }

CASE(kernels_of_two_streams_run_at_once) {
    prepare_launch();
    long *flags = allocate_pinned_words(2);
    Stream other = create_stream();
    pthread_t thread;
    REQUIRE_SUCCESS(LAUNCH(wait_for_peer, 0, (long)flags, (long)(flags + 1)));
    REQUIRE_SUCCESS(launch_kernel(other, KERNEL(wait_for_peer), 1, 1, WORDS(0, (long)(flags + 1), (long)flags)));
    pthread_create(&thread, NULL, synchronize_on_thread, other);
    REQUIRE_SUCCESS(synchronize_stream(stream));
    pthread_join(thread, NULL);
    CHECK(flags[0] && flags[1]);
}

CASE(rows_keep_their_pitches) {
    initialize_device();
    long rows[3][4] = {[2][1] = 9}, *block = allocate_device_words(9);
    CHECK(enqueue_row_upload(block, 8, rows, 32, 3) == ERROR(INVALID_VALUE, InvalidPitchValue));
    REQUIRE_SUCCESS(enqueue_row_upload(block, 24, rows, 32, 3));
    CHECK_EQ(read_synchronously(block + 7, 8), 9);
    CHECK_EQ(read_synchronously(block + 5, 8), UNINITIALIZED_PATTERN);
}

CASE(copy_past_the_end_of_pinned_memory_fails) {
    initialize_device();
    CHECK_EQ(enqueue_upload(allocate_device_words(2), allocate_pinned_words(1), 16),
             ERROR(INVALID_VALUE, InvalidValue));
}

CASE(memory_runs_out_and_is_counted) {
    setenv("OFFRAMP_SIM_MEMORY", "1M", 1);
    initialize_device();
    long *block = allocate_device_words(100000), *second;
    CHECK_EQ(offramp_sim_get_live_bytes("device"), 800000);
    CHECK_EQ(try_allocate(&second, 800000), ERROR(OUT_OF_MEMORY, OutOfMemory));
    REQUIRE_SUCCESS(free_device(block));
    CHECK_EQ(offramp_sim_count_live_allocations("device"), 0);
    CHECK_EQ(try_allocate(&second, 800000), 0);
    CHECK_EQ(offramp_sim_count_calls(BY_VENDOR("cuMemAlloc_v2", "hipMalloc")), 3);
}

CASE(launch_limits_are_enforced) {
    prepare_launch();
    long *to = allocate_device_words(1);
    CHECK(launch_kernel(stream, KERNEL(store_value), 0, 1, WORDS(0, (long)to, 1)) != 0);
    CHECK(launch_kernel(stream, KERNEL(store_value), 1u << 31, 1, WORDS(0, (long)to, 1)) != 0);
    CHECK_EQ(launch_kernel(stream, KERNEL(store_value), 1, BY_VENDOR(129, 257), WORDS(0, (long)to, 1)),
             ERROR(INVALID_VALUE, LaunchFailure));
    CHECK_EQ(launch_kernel(stream, KERNEL(store_value), 1 << 25, 128, WORDS(0, (long)to, 1)) != 0, IS_HIP);
}

CASE(a_kernel_needs_a_stream_of_its_device) {
    prepare_launch();
    Function kernel = KERNEL(store_value);
    select_device(1);
    CHECK_EQ(launch_kernel(create_stream(), kernel, 1, 1, WORDS(0, 0, 0)), ERROR(INVALID_HANDLE, InvalidHandle));
}

CASE(each_load_has_its_own_constructed_globals) {
    load_image();
    CHECK_EQ(read_synchronously(get_global("constructions"), 4), IS_HIP);
    run_constructors();
    void *first = get_global("constructions");
    CHECK_EQ(read_synchronously(first, 4), 1);
    REQUIRE_SUCCESS(load_module(&module, image));
    CHECK(get_global("constructions") != first);
}

CASE(a_reduction_runs_and_dirties_its_buffer) {
    prepare_launch();
    long *environment = create_launch_environment(0, 1024), *sum = allocate_pinned_words(1);
    REQUIRE_SUCCESS(LAUNCH(reduce_sum, (long)environment, (long)sum));
    CHECK(read_synchronously((void *)read_synchronously(environment + 1, 8), 8) != UNINITIALIZED_PATTERN);
    CHECK_EQ(*sum, 4950);
}

static void check_sticky(int error) {
    long *block;
    CHECK_EQ(synchronize_stream(stream), error);
    CHECK_EQ(query_stream(stream), error);
    CHECK_EQ(try_allocate(&block, 8), error);
    select_device(1);
    CHECK_EQ(try_allocate(&block, 8), 0);
}

CASE(a_bad_address_is_a_sticky_error) {
    prepare_launch();
    REQUIRE_SUCCESS(LAUNCH(store_value, 0, 16, 1));
    check_sticky(ERROR(ILLEGAL_ADDRESS, IllegalAddress));
}

CASE(a_trap_is_a_sticky_error) {
    prepare_launch();
    REQUIRE_SUCCESS(LAUNCH(raise_trap, 0));
    check_sticky(ERROR(LAUNCH_FAILED, LaunchFailure));
}

CASE(image_for_another_architecture_is_rejected) {
    setenv(BY_VENDOR("OFFRAMP_SIM_CUDA_ARCH", "OFFRAMP_SIM_HIP_ARCH"), BY_VENDOR("sm_80", "gfx942"), 1);
    initialize_device();
    read_image();
    CHECK_EQ(load_module(&module, image), ERROR(NO_BINARY_FOR_GPU, NoBinaryForGpu));
}

CASE(hidden_devices_are_not_initialized) {
    setenv(BY_VENDOR("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"), "1,7,0", 1);
    initialize_device();
    int count;
    REQUIRE_SUCCESS(BY_VENDOR(cuDeviceGetCount, hipGetDeviceCount)(&count));
    CHECK_EQ(count, 1);
    CHECK_EQ(offramp_sim_get_initialised_device_mask(), 2);
}

CASE(a_forked_child_has_no_driver) {
    initialize_device();
    long *block;
    int status;
    if (fork() == 0)
        _exit(try_allocate(&block, 8) != ERROR(NOT_INITIALIZED, NotInitialized));
    wait(&status);
    CHECK_EQ(status, 0);
}

CASE_IF(the_second_allocation_fails, getenv("OFFRAMP_SIM_FAIL") != NULL) {
    initialize_device();
    long *block;
    CHECK_EQ(try_allocate(&block, 8), 0);
    CHECK_EQ(try_allocate(&block, 8), ERROR(OUT_OF_MEMORY, OutOfMemory));
    CHECK_EQ(try_allocate(&block, 8), 0);
}

CASE_IF(a_symbol_is_hidden, getenv("OFFRAMP_SIM_HIDE") != NULL) {
    CHECK(!dlsym(RTLD_DEFAULT, getenv("OFFRAMP_SIM_HIDE")) && dlerror());
    CHECK(dlsym(RTLD_DEFAULT, BY_VENDOR("cuMemsetD8Async", "hipMemsetD8Async")));
}

#ifdef HIP
CASE(hostcalls_need_pcie_atomics) {
    prepare_launch();
    setenv("OFFRAMP_SIM_PCIE_ATOMICS", "0", 1);
    CHECK_EQ(LAUNCH(raise_trap, 0), hipErrorIllegalState);
}

CASE(extra_must_end_as_hip_expects) {
    prepare_launch();
    size_t size = 8;
    void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &size, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, NULL};
    CHECK_EQ(hipModuleLaunchKernel(KERNEL(raise_trap), 1, 1, 1, 1, 1, 1, 0, stream, NULL, extra), hipErrorInvalidValue);
}

CASE(freeing_waits_for_every_stream) {
    prepare_launch();
    long *value = allocate_pinned_words(1);
    REQUIRE_SUCCESS(LAUNCH(store_value, 0, (long)value, 7));
    REQUIRE_SUCCESS(free_device(allocate_device_words(1)));
    CHECK_EQ(*value, 7);
}
#else
CASE(only_launches_and_waits_need_no_context) {
    prepare_launch();
    long *block = allocate_device_words(1), *value = allocate_pinned_words(1);
    Function kernel = KERNEL(store_value);
    REQUIRE_SUCCESS(cuCtxSetCurrent(NULL));
    CHECK_EQ(try_allocate(&block, 8), CUDA_ERROR_INVALID_CONTEXT);
    CHECK_EQ(cuStreamCreate(&stream, 1), CUDA_ERROR_INVALID_CONTEXT);
    CHECK_EQ(load_module(&module, image), CUDA_ERROR_INVALID_CONTEXT);
    CHECK_EQ(enqueue_upload(block, value, 8), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE_SUCCESS(launch_kernel(stream, kernel, 1, 1, WORDS(0, (long)value, 7)));
    REQUIRE_SUCCESS(synchronize_stream(stream));
    CHECK_EQ(*value, 7);
}

CASE(ptx_declarations_are_read) {
    initialize_device();
    REQUIRE_SUCCESS(load_module(&module, ".version 7.0\n.target sm_80\n// .entry commented()\n"
                              ".visible .global .align 4 .u32 table[2] = {5, 6};\n"
                              ".visible .entry k(.param .u32 a, .param .u64 b) .maxntid 64, 1, 1 { ret; }\n"));
    size_t offset, size;
    int threads;
    REQUIRE_SUCCESS(cuFuncGetParamInfo(get_kernel("k"), 1, &offset, &size));
    REQUIRE_SUCCESS(cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, get_kernel("k")));
    CHECK(offset == 8 && size == 8 && threads == 64);
    CHECK_EQ(read_synchronously(get_global("table"), 8), 6L << 32 | 5);
}
#endif
