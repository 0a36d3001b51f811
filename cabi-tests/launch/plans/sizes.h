// Size expressions and stacks.

#define REPORT_SCRATCH(report, thread_count, ...)                                                                      \
    TASK(report_scratch, .grid = {1},                                                                                  \
         ARGUMENT_LIST(report, thread_count, OFFRAMP_SCRATCH, OFFRAMP_SCRATCH_STRIDE, OFFRAMP_STACK_OFFSET(0),         \
                       OFFRAMP_STACK_OFFSET(1), OFFRAMP_STACK_DEPTH(0), OFFRAMP_STACK_DEPTH(1)),                       \
         __VA_ARGS__)
#define SET_NUMBERS(...) TASK(set_numbers, .grid = {1}, ARGUMENT_LIST(__VA_ARGS__))
#define COUNT_BLOCKS(...) TASK(count_blocks, ARGUMENT_LIST(OFFRAMP_SLOT(0)), __VA_ARGS__)

CASE(stacks_are_laid_out_from_slots_and_bounds) {
    offramp_stack stacks[] = {
        OFFRAMP_STACK(.entry_bytes = 6, .depth_bound = 999,
                      .depth = OFFRAMP_EXPRESSION(OFFRAMP_SLOT_INTEGER(INT64, 2), OFFRAMP_CONSTANT(1),
                                                  OFFRAMP_OPERATOR(SUBTRACT))),
        OFFRAMP_STACK(.entry_bytes = 20, .align = 32, .depth_bound = 3),
    };
    offramp_task task = REPORT_SCRATCH(
        OFFRAMP_SLOT(0), OFFRAMP_SLOT(1), .scratch_stride = 3,
        SIZES(.stacks = stacks, .stack_count = 2, .scratch_end = OFFRAMP_EXPRESSION(OFFRAMP_SLOT_INTEGER(INT32, 1))));
    offramp_plan *plan = create_plan(TASKS(task, task), SLOTS(POINTER_SLOT, VALUE_OF(int, 0), VALUE_OF(long, 0)));
    // The second launch makes the heap grow while the first is in flight.
    const struct {
        int thread_count;
        long depth;
        ScratchReport expected;
    } launches[] = {{2, 5, {96, {4, 32}, {4, 3}}}, {3000, 12, {160, {4, 96}, {11, 3}}}, {0, -7, {96, {4, 32}, {0, 3}}}};
    ScratchReport reports[COUNT(launches)];
    offramp_submission *submissions[COUNT(launches)];
    for (unsigned i = 0; i < COUNT(launches); i++)
        check_status(offramp_plan_launch(plan,
                                         SLOTS(READ_WRITE_BUFFER(reports[i]), OFFRAMP_VALUE(launches[i].thread_count),
                                               OFFRAMP_VALUE(launches[i].depth)),
                                         NULL, &submissions[i]));
    for (unsigned i = 0; i < COUNT(launches); i++) {
        check_status(offramp_wait(submissions[i]));
        CHECK_EQ(memcmp(&reports[i], &launches[i].expected, offsetof(ScratchReport, scratch)), 0);
        CHECK(!reports[i].scratch == !launches[i].thread_count && (uintptr_t)reports[i].scratch % 256 == 0);
    }
    check_status(offramp_plan_destroy(plan));
}

CASE(a_list_evaluates_expressions_over_device_memory) {
    const int *numbers = get_global(get_module(), "numbers");
    offramp_stack stacks[] = {
        OFFRAMP_STACK(.entry_bytes = 8,
                      .depth = OFFRAMP_EXPRESSION(OFFRAMP_LOAD(INT32, numbers), OFFRAMP_LOAD(INT32, numbers + 4),
                                                  OFFRAMP_OPERATOR(MULTIPLY))),
        OFFRAMP_STACK(.entry_bytes = 1,
                      .depth = OFFRAMP_EXPRESSION(OFFRAMP_LOAD(INT32, numbers + 1), OFFRAMP_LOAD(INT32, numbers),
                                                  OFFRAMP_OPERATOR(MAX))),
    };
    ScratchReport report;
    check_status(
        SUBMIT(SET_NUMBERS(VALUE_OF(int, -2), VALUE_OF(int, 9), VALUE_OF(int, 0), VALUE_OF(int, 0), VALUE_OF(int, -3)),
               REPORT_SCRATCH(READ_WRITE_BUFFER(report), VALUE_OF(int, 10), .scratch_end = 10,
                              SIZES(.stacks = stacks, .stack_count = 2))));
    CHECK(report.stride == 64 && report.offsets[1] == 48 && report.depths[0] == 6 && report.depths[1] == 9);
}

CASE(a_grid_is_computed_from_a_bound_buffer_that_an_earlier_task_writes) {
    offramp_node size = OFFRAMP_SLOT_INTEGER(INT64, 2);
    size.offset = sizeof(long);
    offramp_task first = TASK(append_digit, ARGUMENT_LIST(OFFRAMP_SLOT(1), VALUE_OF(int, 1)), .grid = {1});
    offramp_plan *plan = create_plan(
        TASKS(first, COUNT_BLOCKS(.grid = {0, 2}, GRID(size, OFFRAMP_CONSTANT(8), OFFRAMP_OPERATOR(DIVIDE_UP)))),
        SLOTS(POINTER_SLOT, POINTER_SLOT, POINTER_SLOT));
    const long starts[] = {4, -4, 16}, expected_counts[] = {2 * 6, -1, 2 * 21};
    long count, pair[2];
    for (unsigned i = 0; i < COUNT(starts); i++) {
        count = -1, pair[1] = starts[i];
        check_status(LAUNCH(plan, READ_WRITE_BUFFER(count), READ_WRITE_BUFFER(pair[1]), READ_WRITE_BUFFER(pair)));
        CHECK_EQ(count, expected_counts[i]);
    }
    CHECK_REJECTED(LAUNCH(plan, READ_WRITE_BUFFER(count), READ_WRITE_BUFFER(count), READ_WRITE_BUFFER(count)), INVALID,
                   "slot 2: the buffer has 8 bytes, and a size expression reads up to the offset 16");
    CHECK_REJECTED(LAUNCH(plan, READ_WRITE_BUFFER(count), READ_WRITE_BUFFER(count), POINTER_SLOT), INVALID,
                   "task 1 (kernel count_blocks): a size is loaded from the invalid device address 0x0");
    check_status(offramp_plan_destroy(plan));
}

#define CHECK_MALFORMED(cause, ...)                                                                                    \
    CHECK_REJECTED(offramp_plan_create(TASKS(APPEND_SLOT(), APPEND_SLOT(__VA_ARGS__)), DIGIT_SLOTS, &plan), INVALID,   \
                   cause)

CASE(malformed_expressions_are_rejected) {
    offramp_plan *plan;
    offramp_node one = OFFRAMP_CONSTANT(1);
    CHECK_MALFORMED("task 1: grid[0]: node 1: the operator needs 2 operands, and has 1",
                    GRID(one, OFFRAMP_OPERATOR(ADD)));
    CHECK_MALFORMED("task 1: grid[0]: it leaves 2 values", GRID(one, one));
    CHECK_MALFORMED("task 1: grid[0]: node 0: the operation 77", GRID({.operation = 77}));
    CHECK_MALFORMED("the integer_type 9", GRID({.operation = OFFRAMP_NODE_SLOT, .integer_type = 9}));
    CHECK_MALFORMED("slot 2 does not exist", GRID(OFFRAMP_SLOT_INTEGER(INT32, 2)));
    CHECK_MALFORMED("the offset 8 of slot 1, which has 4 bytes", GRID(OFFRAMP_SLOT_INTEGER(INT64, 1)));
    CHECK_MALFORMED("a null address", GRID(OFFRAMP_LOAD(INT32, NULL)));
    CHECK_MALFORMED("scratch_end: node_count is 5000, and the limit is 1024", SIZES(.scratch_end = {&one, 5000}));
    CHECK_MALFORMED("grid[0]: both an expression", GRID(one), .grid_on_device = get_global(get_module(), "numbers"));
    CHECK_MALFORMED("stacks[0]: the stack is null", SIZES(.stack_count = 1));
    CHECK_MALFORMED("stacks[0].align is 3",
                    SIZES(.stack_count = 1, .stacks = &(offramp_stack)OFFRAMP_STACK(.entry_bytes = 4, .align = 3)));
    CHECK_REJECTED(SUBMIT(REPORT_SCRATCH(POINTER_SLOT, VALUE_OF(int, 0))), INVALID,
                   "argument 4: stack 0 does not exist");
    CHECK_REJECTED(SUBMIT(TASK(count_blocks, GRID(OFFRAMP_SLOT_INTEGER(INT32, 3)))), INVALID,
                   "grid[0]: only a task of a plan can use slot 3");
}

CASE(overflow_is_an_error_and_leaves_the_plan_usable) {
    offramp_node size = OFFRAMP_SLOT_INTEGER(UINT64, 1), divisor = OFFRAMP_SLOT_INTEGER(INT32, 2);
    offramp_stack stack =
        OFFRAMP_STACK(.entry_bytes = 1ul << 30, .depth = OFFRAMP_EXPRESSION(OFFRAMP_SLOT_INTEGER(INT32, 3)));
    offramp_plan *plan = create_plan(
        TASKS(COUNT_BLOCKS(.grid = {1}, .scratch_end = 1 << 10, SIZES(.stacks = &stack, .stack_count = 1)),
              COUNT_BLOCKS(GRID(size, size, OFFRAMP_OPERATOR(MULTIPLY), divisor, OFFRAMP_OPERATOR(DIVIDE_UP)))),
        SLOTS(POINTER_SLOT, VALUE_OF(long, 0), VALUE_OF(int, 0), VALUE_OF(int, 0)));
    long count = 0;
#define LAUNCH_SIZES(size, divisor, depth)                                                                             \
    LAUNCH(plan, READ_WRITE_BUFFER(count), VALUE_OF(long, size), VALUE_OF(int, divisor), VALUE_OF(int, depth))
    for (int repeat = 0; repeat < 2; repeat++)
        CHECK_REJECTED(LAUNCH_SIZES(1l << 32, 1, 0), INVALID,
                       "task 1 (kernel count_blocks): grid[0]: node 2: 4294967296 * 4294967296 overflows int64_t");
    CHECK_REJECTED(LAUNCH_SIZES(-1, 1, 0), INVALID, "the value 18446744073709551615 overflows");
    CHECK_REJECTED(LAUNCH_SIZES(1 << 16, 1, 0), INVALID, "grid[0] is 4294967296, which overflows uint32_t");
    CHECK_REJECTED(LAUNCH_SIZES(1 << 16, 2, 0), INVALID, "its grid of [2147483648, 1, 1] blocks exceeds");
    CHECK_REJECTED(LAUNCH_SIZES(3, 0, 0), INVALID, "the divisor 0 of 9 is not positive");
    CHECK_REJECTED(LAUNCH_SIZES(3, 1, 1 << 30), INVALID,
                   "task 0 (kernel count_blocks): stacks[0] of 1073741824 entries");
    CHECK_REJECTED(LAUNCH_SIZES(3, 1, 1 << 20), INVALID, "for each of 1024 threads overflows");
    CHECK_REJECTED(LAUNCH_SIZES(3, 1, 1 << 10), OUT_OF_MEMORY, "bytes of scratch");
    CHECK(count == 0 && !omp_target_is_present(&count, get_device()));
    check_status(LAUNCH_SIZES(3, 2, 0));
    CHECK_EQ(count, 5);
    check_status(offramp_plan_destroy(plan));
}
