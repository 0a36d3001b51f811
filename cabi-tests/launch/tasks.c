// The launch API's tasks, on any device.
#include "task_kernels.h"

#ifndef KERNELS
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

CASE(serial_tasks_run_in_order_and_an_empty_grid_is_skipped) {
    long digits = 0;
    check_status(
        SUBMIT(APPEND(digits, 1, .grid = {1}), APPEND(digits, 9, .grid = {0}), APPEND(digits, 2, .grid = {1})));
    CHECK_EQ(digits, 12);
    CHECK(!omp_target_is_present(&digits, get_device()));
}

CASE(groups_follow_the_serial_task_before_them_and_join_before_the_next) {
    long a = 0, b = 0, sum = 0;
    check_status(
        SUBMIT(APPEND(a, 1, .grid = {1}), APPEND(b, 2, .grid = {1}), APPEND(a, 3, .grid = {1}, .group = 70000),
               APPEND(b, 4, .grid = {1}, .group = 2), APPEND(a, 5, .grid = {1}, .group = 70000),
               TASK(add_values, ARGUMENT_LIST(READ_WRITE_BUFFER(sum), READ_WRITE_BUFFER(a), READ_WRITE_BUFFER(b)),
                    .grid = {1}),
               APPEND(sum, 6, .grid = {1}, .group = 2)));
    CHECK_EQ(sum, (135 + 24) * 10 + 6);
}

// Runs record_block_coordinates, and returns whether each block of the grid (x, y, z) ran exactly once.
static int check_grid_coverage(offramp_task task, unsigned x, unsigned y, unsigned z) {
    int coordinates[400] = {0}, is_correct = 1;
    task.shared_bytes = task.shared_bytes ?: 64;
    offramp_argument arguments[] = {READ_WRITE_BUFFER(coordinates), OFFRAMP_VALUE(task.shared_bytes)};
    task.arguments = arguments, task.argument_count = COUNT(arguments);
    offramp_task first =
        TASK(set_numbers, .grid = {1},
             ARGUMENT_LIST(OFFRAMP_VALUE(x), OFFRAMP_VALUE(y), OFFRAMP_VALUE(z), OFFRAMP_VALUE(x), OFFRAMP_VALUE(x)));
    check_status(SUBMIT(first, task));
    for (unsigned i = 0; i < COUNT(coordinates); i++)
        is_correct &= coordinates[i] == (int)(i < x * y * z ? i % x + 100 * (i / x % y) + 10000 * (i / x / y) + 1 : 0);
    return is_correct;
}

CASE(each_block_runs_once_with_its_own_shared_memory) {
    CHECK(check_grid_coverage((offramp_task)TASK(record_block_coordinates, .grid = {11, 5, 7}), 11, 5, 7));
}

CASE(a_grid_is_read_from_the_device_and_any_zero_skips_it) {
    offramp_task task =
        TASK(record_block_coordinates, .grid = {9}, .grid_on_device = get_global(get_module(), "numbers"));
    CHECK(check_grid_coverage(task, 3, 2, 4));
    CHECK(check_grid_coverage(task, 3, 0, 4));
}

CASE(maximum_shared_memory_is_available_and_requested_once) {
    offramp_task task = TASK(record_block_coordinates, .grid = {2}, .shared_bytes = get_properties().max_shared_bytes);
    long before = SIM(count_calls) ? SIM(count_calls)("cuFuncSetAttribute") : 0;
    CHECK(check_grid_coverage(task, 2, 1, 1) && check_grid_coverage(task, 2, 1, 1));
    if (SIM(count_calls))
        CHECK_EQ(SIM(count_calls)("cuFuncSetAttribute") - before, get_properties().platform == OFFRAMP_PLATFORM_CUDA);
}

#define FILL(bytes, scratch_address, ...)                                                                              \
    TASK(fill_scratch, ARGUMENT_LIST(OFFRAMP_SCRATCH, VALUE_OF(long, bytes), READ_WRITE_BUFFER(scratch_address)),      \
         .grid = {1}, __VA_ARGS__)
#define SET_RANGE(begin, end)                                                                                          \
    TASK(set_numbers, .grid = {1},                                                                                     \
         ARGUMENT_LIST(VALUE_OF(int, 0), VALUE_OF(int, 0), VALUE_OF(int, 0), VALUE_OF(int, begin), VALUE_OF(int, end)))

CASE(scratch_grows_and_groups_get_their_own) {
    const int *numbers = get_global(get_module(), "numbers");
    char *small = 0, *large = 0, *other = 0, *none = "";
    check_status(SUBMIT(SET_RANGE(-5, 3000), FILL(80, small, .group = 1, .scratch_stride = 8, .scratch_end = 10),
                        FILL(3005000, large, .group = 1, .scratch_stride = 1000, .scratch_begin_on_device = numbers + 3,
                             .scratch_end_on_device = numbers + 4),
                        FILL(2000000, other, .group = 2, .scratch_stride = 1000, .scratch_begin = 1000,
                             .scratch_end_on_device = numbers + 4),
                        FILL(0, none, .scratch_stride = 8, .scratch_end_on_device = numbers + 3)));
    CHECK(small && large && other && !none);
    CHECK(large + 3005000 <= other || other + 2000000 <= large);
}

CASE(a_global_is_found_and_can_be_passed_as_a_device_pointer) {
    void *seeded;
    size_t size;
    long sum = 0;
    check_status(offramp_module_global(get_module(), "seeded", &seeded, &size));
    offramp_argument global = OFFRAMP_DEVICE_POINTER(seeded);
    check_status(SUBMIT(TASK(add_values, ARGUMENT_LIST(READ_WRITE_BUFFER(sum), global, global), .grid = {1})));
    CHECK_EQ(size, 8);
    CHECK_EQ(sum, 14);
}

CASE(a_misaligned_pointer_field_may_point_into_a_later_tasks_buffer) {
    long data[3] = {1, 2, 3};
    Unaligned container = {40, &data[1]};
    offramp_argument value = OFFRAMP_VALUE(container);
    value.pointer_count = 1, value.pointer_offsets = &(size_t){1};
    check_status(SUBMIT(TASK(add_through_struct, ARGUMENT_LIST(value), .grid = {1}), APPEND(data, 0, .grid = {1})));
    CHECK(data[0] == 10 && data[1] == 42);
}

CASE(a_value_may_exceed_four_kilobytes) {
    Large large = {.bytes = {[0] = 20, [4999] = 21}};
    long result = 0;
    check_status(
        SUBMIT(TASK(read_large_value, ARGUMENT_LIST(VALUE_OF(char, 1), OFFRAMP_VALUE(large), READ_WRITE_BUFFER(result)),
                    .grid = {1})));
    CHECK_EQ(result, 42);
}

CASE(present_data_is_neither_filled_nor_copied_back) {
    long digits = 1;
    check_status(offramp_map(get_device(), &digits, sizeof digits, OFFRAMP_ARGUMENT_READ));
    digits = 5;
    check_status(SUBMIT(APPEND(digits, 2, .grid = {1})));
    CHECK_EQ(digits, 5);
    check_status(offramp_unmap(get_device(), &digits, sizeof digits, OFFRAMP_ARGUMENT_WRITE));
    CHECK_EQ(digits, 12);
}

CASE_IF(a_task_with_present_data_is_one_launch_and_nothing_else, SIM(count_calls) != NULL) {
    long digits = 0;
    offramp_task task = APPEND(digits, 0, .grid = {1});
    offramp_submission *submission;
    check_status(offramp_map(get_device(), &digits, sizeof digits, OFFRAMP_ARGUMENT_READ));
    check_status(offramp_submit(&task, 1, NULL));
    long before = count_driver_calls();
    check_status(offramp_submit(&task, 1, &submission));
    CHECK_EQ(count_driver_calls() - before, 1);
    check_status(offramp_wait(submission));
    check_status(offramp_unmap(get_device(), &digits, sizeof digits, OFFRAMP_ARGUMENT_READ));
}

CASE(submission_retains_its_module_until_polling_completes) {
    long digits = 4;
    offramp_task task = APPEND(digits, 2, .grid = {1}, .group = 1);
    offramp_submission *submission;
    if (SIM(pause_kernels))
        SIM(pause_kernels)(1);
    check_status(offramp_submit(&task, 1, &submission));
    CHECK_EQ(offramp_module_unload(get_module()), OFFRAMP_INVALID);
    CHECK(omp_target_is_present(&digits, get_device()));
    if (SIM(pause_kernels)) {
        CHECK_EQ(offramp_poll(submission), OFFRAMP_NOT_READY);
        SIM(pause_kernels)(0);
    }
    int status;
    while ((status = offramp_poll(submission)) == OFFRAMP_NOT_READY) {
    }
    CHECK_EQ(status, OFFRAMP_OK);
    CHECK_EQ(digits, 42);
}

CASE_IF(cooperative_blocks_run_at_once, has_feature(OFFRAMP_HAS_COOPERATIVE_LAUNCH)) {
    int arrivals = 0;
    check_status(SUBMIT(TASK(wait_for_all_blocks, ARGUMENT_LIST(READ_WRITE_BUFFER(arrivals)), .grid = {6},
                             .flags = OFFRAMP_TASK_COOPERATIVE)));
    CHECK_EQ(arrivals, 6);
}

CASE_IF(clusters_run, has_feature(OFFRAMP_HAS_CLUSTERS)) {
    CHECK(
        check_grid_coverage((offramp_task)TASK(record_block_coordinates, .grid = {4, 6}, .cluster = {2, 2}), 4, 6, 1));
}

CASE_IF(a_tensor_map_describes_the_device_copy, has_feature(OFFRAMP_HAS_TENSOR_MAPS)) {
    _Alignas(64) int matrix[4][8];
    _Alignas(16) int tile[8];
    for (int i = 0; i < 32; i++)
        matrix[i / 8][i % 8] = i;
    enum { INT32 = 3 };
    offramp_tensor_map map = {sizeof map, INT32, 2, .dimensions = {8, 4}, .strides = {sizeof *matrix}, .tile = {4, 2}};
    offramp_argument view = OFFRAMP_BUFFER(READ, matrix, sizeof matrix);
    view.tensor_map = &map;
    check_status(SUBMIT(TASK(load_tile, ARGUMENT_LIST(OFFRAMP_BUFFER(WRITE, tile, sizeof tile), view), .grid = {1})));
    for (int i = 0; i < 8; i++)
        CHECK_EQ(tile[i], matrix[1 + i / 4][4 + i % 4]);
}

CASE(larger_structs_from_a_newer_header_are_accepted) {
    long digits = 0;
    struct {
        offramp_task known;
        long added;
    } tasks[] = {{APPEND(digits, 1, .grid = {1}), 0}, {APPEND(digits, 2, .grid = {1}), 0}};
    tasks[0].known.struct_size = tasks[1].known.struct_size = sizeof *tasks;
    check_status(offramp_submit(&tasks[0].known, 2, NULL));
    CHECK_EQ(digits, 12);
    tasks[1].added = 1;
    CHECK_EQ(offramp_submit(&tasks[0].known, 2, NULL), OFFRAMP_UNSUPPORTED);
}

CASE(tasks_from_the_header_without_sizes_are_accepted) {
    enum { OLD_SIZE = offsetof(offramp_task, sizes) };
    _Alignas(offramp_task) char old_tasks[3][OLD_SIZE];
    long digits = 0;
    offramp_task tasks[] = {APPEND(digits, 1, .grid = {1}), APPEND(digits, 2, .grid = {1})};
    memset(old_tasks, 0xFF, sizeof old_tasks);
    for (int i = 0; i < 2; i++)
        tasks[i].struct_size = OLD_SIZE, memcpy(old_tasks[i], &tasks[i], OLD_SIZE);
    check_status(offramp_submit((const offramp_task *)old_tasks, 2, NULL));
    CHECK_EQ(digits, 12);
}

static void *run_two_groups(void *unused) {
    for (long iteration = 0; iteration < 20; iteration++) {
        long a = iteration, b = 1;
        check_status(SUBMIT(APPEND(a, 1, .grid = {1}, .group = 1), APPEND(b, 2, .grid = {1}, .group = 2)));
        CHECK(a == iteration * 10 + 1 && b == 12);
    }
    return unused;
}

CASE(threads_submit_concurrently) {
    pthread_t threads[4];
    get_module();
    for (unsigned i = 0; i < COUNT(threads); i++)
        pthread_create(&threads[i], NULL, run_two_groups, NULL);
    for (unsigned i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
}

CASE_IF(a_forked_child_starts_its_own_workers, !is_gpu()) {
    int status;
    run_two_groups(NULL);
    if (fork() == 0)
        run_two_groups(NULL), _exit(failed_checks);
    wait(&status);
    CHECK_EQ(status, 0);
}
#endif
