// Requests that the launch API rejects. A rejected request must leave no mapping or allocation.
#include "task_kernels.h"

#ifndef KERNELS
#include <sys/mman.h>

// Checks that `digits` is unchanged and unmapped, and can be mapped again.
static void check_unchanged(long *digits) {
    CHECK(!omp_target_is_present(digits, get_device()));
    CHECK_EQ(*digits, 4);
    check_status(SUBMIT(APPEND(*digits, 2, .grid = {1})));
    CHECK_EQ(*digits, 42);
    *digits = 4;
}

CASE(bad_modules_and_names) {
    const offramp_module *other;
    const offramp_kernel *kernel;
    void *address;
    int32_t number;
    const char ptx[] = ".version 8.0\n.target sm_999\n";
    CHECK_REJECTED(offramp_module_load(OFFRAMP_ANY_DEVICE, "hello", 5, &other), INVALID, "not ELF, PTX");
    CHECK_REJECTED(offramp_module_load(OFFRAMP_ANY_DEVICE, "\177ELF\2\1", 6, &other), INVALID, "truncated");
    CHECK_REJECTED(offramp_module_load(OFFRAMP_ANY_DEVICE, NULL, 5, &other), INVALID, "the image is null");
    CHECK_REJECTED(offramp_module_load(OFFRAMP_ANY_DEVICE, ptx, sizeof ptx, &other), UNSUPPORTED, "PTX for sm_999");
    CHECK_REJECTED(offramp_module_load(get_device(), ptx, sizeof ptx, &other), UNSUPPORTED, "cannot run an image");
    CHECK_REJECTED(offramp_module_load(99, ptx, sizeof ptx, &other), NOT_FOUND, "device 99");
    CHECK_REJECTED(offramp_module_kernel(get_module(), "seeded", &kernel), NOT_FOUND, "no kernel \"seeded\"");
    CHECK_REJECTED(offramp_module_global(get_module(), "append_digit", &address, NULL), NOT_FOUND,
                   "no variable \"append_digit\"");
    CHECK_REJECTED(offramp_module_kernel(NULL, "append_digit", &kernel), INVALID, "the module is null");
    CHECK_REJECTED(offramp_device_open(OFFRAMP_PLATFORM_CPU, 4, &number), NOT_FOUND, "has 4 devices");
    CHECK(!other && !kernel && !address);
}

CASE(a_device_can_be_opened_before_any_image) {
    int32_t first, number;
    offramp_device_properties result = {.struct_size = sizeof result};
    check_status(offramp_device_open(OFFRAMP_PLATFORM_CPU, 0, &first));
    check_status(offramp_device_open(OFFRAMP_PLATFORM_CPU, 2, &number));
    check_status(offramp_device_describe(number, &result));
    CHECK_EQ(number, first + 2);
    CHECK(!strcmp(result.architecture, "x86_64") && result.features == OFFRAMP_HAS_COOPERATIVE_LAUNCH);
}

CASE(bad_tasks_run_nothing) {
    long digits = 4;
    offramp_task valid_task = APPEND(digits, 1, .grid = {1}), unsized = valid_task;
    unsized.struct_size = 0;
    CHECK_REJECTED(SUBMIT(valid_task, unsized), INVALID, "task 1: the struct_size");
    CHECK_REJECTED(SUBMIT(valid_task, OFFRAMP_TASK(.grid = {1})), INVALID, "the kernel is null");
    CHECK_REJECTED(SUBMIT(valid_task, APPEND(digits, 1, .grid = {1, 65536})), INVALID, "its grid");
    CHECK_REJECTED(SUBMIT(valid_task, APPEND(digits, 1, .grid = {1}, .block = {~0u, ~0u, 2})), INVALID, "its block");
    CHECK_REJECTED(SUBMIT(valid_task, APPEND(digits, 1, .grid = {1}, .shared_bytes = 1 << 20)), INVALID,
                   "shared memory");
    CHECK_REJECTED(SUBMIT(valid_task, APPEND(digits, 1, .grid = {1}, .flags = 8)), UNSUPPORTED, "flags 0x8");
    CHECK_REJECTED(SUBMIT(valid_task, APPEND(digits, 1, .scratch_stride = 1ul << 40, .scratch_end = 1l << 30)), INVALID,
                   "overflows");
    CHECK_REJECTED(SUBMIT(valid_task, TASK(append_digit, ARGUMENT_LIST(OFFRAMP_ARGUMENT(.kind = 9)))), INVALID,
                   "argument 0: 9 is not a kind");
    CHECK_REJECTED(SUBMIT(valid_task, TASK(append_digit, ARGUMENT_LIST(OFFRAMP_BUFFER(READ, &digits, -1)))), INVALID,
                   "has size -1, outside the range");
    CHECK_REJECTED(
        SUBMIT(valid_task, TASK(append_digit, ARGUMENT_LIST(OFFRAMP_ARGUMENT(.data = &digits, .size = 8, .align = 3)))),
        INVALID, "power of two");
    check_unchanged(&digits);
}

CASE_IF(arguments_are_checked_against_the_image, is_gpu()) {
    long digits = 4;
    CHECK_REJECTED(SUBMIT(TASK(append_digit, ARGUMENT_LIST(READ_WRITE_BUFFER(digits)))), INVALID,
                   "takes 2 arguments, not 1");
    CHECK_REJECTED(SUBMIT(TASK(append_digit, ARGUMENT_LIST(READ_WRITE_BUFFER(digits), OFFRAMP_VALUE(digits)))), INVALID,
                   "takes 4 bytes, not 8");
    CHECK_REJECTED(SUBMIT(TASK(wait_for_all_blocks, ARGUMENT_LIST(OFFRAMP_SCRATCH, OFFRAMP_SCRATCH))), INVALID,
                   "takes only 1");
}

CASE(unmapped_pointer_field_rolls_back_the_submission) {
    long digits = 4, unmapped;
    Unaligned container = {1, &unmapped};
    offramp_argument value = OFFRAMP_VALUE(container);
    value.pointer_count = 1, value.pointer_offsets = &(size_t){1};
    CHECK_REJECTED(SUBMIT(APPEND(digits, 1, .grid = {1}), TASK(add_through_struct, ARGUMENT_LIST(value), .grid = {1})),
                   INVALID, "not mapped");
    value.pointer_offsets = &(size_t){2};
    CHECK_REJECTED(SUBMIT(TASK(add_through_struct, ARGUMENT_LIST(value), .grid = {1})), INVALID, "offset 2");
    check_unchanged(&digits);
}

CASE(a_failure_after_some_tasks_ran_releases_what_was_present_too) {
    long digits = 4, present = 4;
    const int *numbers = get_global(get_module(), "numbers");
    offramp_task sizes = TASK(set_numbers, .grid = {1},
                              ARGUMENT_LIST(VALUE_OF(int, 1), VALUE_OF(int, 70000), VALUE_OF(int, 1), VALUE_OF(int, 0),
                                            VALUE_OF(int, 1 << 30)));
    check_status(offramp_map(get_device(), &present, sizeof present, OFFRAMP_ARGUMENT_READ));
    offramp_task concurrent_task = APPEND(present, 1, .grid = {1}, .group = 2, .scratch_stride = 64, .scratch_end = 1);
    CHECK_REJECTED(
        SUBMIT(sizes, concurrent_task, APPEND(digits, 1, .group = 1, .grid_on_device = (const uint32_t *)numbers)),
        INVALID, "task 2 (kernel append_digit): its grid of [1, 70000, 1]");
    offramp_task oversized_task = APPEND(digits, 1, .grid = {1}, .scratch_end_on_device = numbers + 4);
    oversized_task.scratch_stride = 1ul << 40;
    CHECK_REJECTED(SUBMIT(concurrent_task, oversized_task), INVALID, "overflows");
    oversized_task.scratch_stride = 1ul << 20;
    CHECK_REJECTED(SUBMIT(concurrent_task, oversized_task), OUT_OF_MEMORY, "bytes of scratch");
    check_status(offramp_unmap(get_device(), &present, sizeof present, OFFRAMP_ARGUMENT_READ));
    check_unchanged(&present);
    check_unchanged(&digits);
}

CASE(mapping_failure_leaves_the_present_table_unchanged) {
    long digits = 4, pair[2];
    size_t huge_size = 1ul << 44;
    void *reservation = mmap(NULL, huge_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    offramp_argument huge = OFFRAMP_BUFFER(WRITE, reservation, huge_size);
    CHECK_REJECTED(SUBMIT(APPEND(digits, 1, .grid = {1}), TASK(wait_for_all_blocks, ARGUMENT_LIST(huge))),
                   OUT_OF_MEMORY, "out of memory");
    munmap(reservation, huge_size);
    offramp_argument invalid = OFFRAMP_BUFFER(WRITE, (void *)(1ul << 50), 1ul << 50);
    CHECK_REJECTED(SUBMIT(TASK(wait_for_all_blocks, ARGUMENT_LIST(invalid))), FAILED, "past the end of host memory");
    check_status(offramp_map(get_device(), pair, sizeof *pair, OFFRAMP_ARGUMENT_WRITE));
    CHECK_REJECTED(SUBMIT(APPEND(digits, 1, .grid = {1}), APPEND(pair, 1, .grid = {1})), FAILED, "overlaps");
    CHECK_REJECTED(offramp_map(get_device(), pair, sizeof pair, OFFRAMP_ARGUMENT_READ), FAILED, "overlaps");
    check_status(offramp_unmap(get_device(), pair, sizeof *pair, OFFRAMP_ARGUMENT_READ));
    CHECK(!omp_target_is_present(pair, get_device()));
    check_unchanged(&digits);
}

CASE(clusters_and_tensor_maps_are_unsupported_or_checked) {
    _Alignas(64) long digits = 4;
    offramp_tensor_map map = {sizeof map, .rank = 1, .dimensions = {8}, .tile = {3}};
    offramp_argument view = READ_WRITE_BUFFER(digits);
    view.tensor_map = &map;
    offramp_task clustered = APPEND(digits, 1, .grid = {3}, .cluster = {2});
    offramp_task tiled = TASK(load_tile, ARGUMENT_LIST(READ_WRITE_BUFFER(digits), view), .grid = {1});
    if (has_feature(OFFRAMP_HAS_CLUSTERS)) {
        CHECK_REJECTED(SUBMIT(clustered), INVALID, "no multiple of its cluster");
        CHECK_REJECTED(SUBMIT(APPEND(digits, 1, .grid = {32}, .cluster = {32})), FAILED, "INVALID_CLUSTER_SIZE");
        CHECK_REJECTED(SUBMIT(tiled), FAILED, "cuTensorMapEncodeTiled");
    } else {
        CHECK_REJECTED(SUBMIT(clustered), UNSUPPORTED, "clusters");
        CHECK_REJECTED(SUBMIT(tiled), UNSUPPORTED, "tensor maps");
    }
    check_unchanged(&digits);
}

CASE(shared_layouts_are_checked) {
    const offramp_kernel *kernel = get_kernel(get_module(), "append_digit");
    offramp_shared_block blocks[] = {{sizeof *blocks, 1, 1},
                                     {sizeof *blocks, get_properties().max_shared_bytes - 16, 16}};
    uint32_t total;
    check_status(offramp_shared_layout(kernel, blocks, 2, &total));
    CHECK(blocks[1].offset == 16 && total == get_properties().max_shared_bytes);
    blocks[1].align = 32;
    CHECK_REJECTED(offramp_shared_layout(kernel, blocks, 2, &total), INVALID, "dynamic shared memory");
    blocks[1].align = 24;
    CHECK_REJECTED(offramp_shared_layout(kernel, blocks, 2, &total), INVALID, "block 1: the alignment 24");
}

// The test makes one driver call fail, a different one each time.
CASE_IF(any_driver_call_may_fail, getenv("OFFRAMP_SIM_FAIL") != NULL) {
    long a = 4, b = 4;
    const int *numbers = get_global(get_module(), "numbers");
    offramp_task tasks[] = {APPEND(a, 1, .grid = {1}), APPEND(b, 2, .grid = {1}, .group = 1),
                            APPEND(a, 3, .grid = {1}, .group = 2, .scratch_stride = 8, .scratch_begin = -9,
                                   .scratch_end_on_device = numbers)};
    long before = SIM(count_calls)(NULL);
    int status = offramp_submit(tasks, COUNT(tasks), NULL);
    printf("calls %ld %ld %d\n", before, SIM(count_calls)(NULL), status);
    CHECK(status == OFFRAMP_OK ? a == 413 && b == 42 : !!strstr(offramp_last_error(), "failed with"));
    CHECK(!omp_target_is_present(&a, get_device()) && !omp_target_is_present(&b, get_device()));
    if (status != OFFRAMP_OK)
        a = 4, check_unchanged(&a);
}
#endif
