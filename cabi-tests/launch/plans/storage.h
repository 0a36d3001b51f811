// Stored plans. The adjoint example loads one in another process.

CASE(a_stored_plan_uses_the_variables_of_the_module_that_it_is_loaded_against) {
    const offramp_module *other = load_kernels();
    const int *numbers = get_global(get_module(), "numbers");
    offramp_argument seeded = OFFRAMP_DEVICE_POINTER(get_global(get_module(), "seeded")), zero = VALUE_OF(int, 0);
    offramp_plan *plan =
        create_plan(TASKS(SET_NUMBERS(zero, zero, zero, OFFRAMP_SLOT(1), zero),
                          COUNT_BLOCKS(GRID(OFFRAMP_LOAD(INT32, numbers + 3))),
                          TASK(add_values, ARGUMENT_LIST(OFFRAMP_SLOT(0), OFFRAMP_SLOT(0), seeded), .grid = {1})),
                    DIGIT_SLOTS);
    plan = reload_plan(reload_plan(plan, get_module()), other);
    check_status(SUBMIT(TASK(append_digit, ARGUMENT_LIST(seeded, zero), .grid = {1})));
    long result = 0;
    check_status(LAUNCH_DIGIT(plan, result, 30));
    CHECK_EQ(result, 37);
    check_status(offramp_plan_destroy(plan));
    check_status(offramp_module_unload(other));
}

static void check_unsavable(offramp_plan *plan, const char *cause) {
    CHECK_REJECTED(offramp_plan_save(plan, NULL, 0, &(size_t){0}), INVALID, cause);
    check_status(offramp_plan_destroy(plan));
}

CASE(addresses_of_this_process_are_not_stored) {
    long digits;
    check_unsavable(create_plan(TASKS(APPEND_SLOT(), APPEND(digits, 1)), DIGIT_SLOTS),
                    "task 1: argument 0: a host address");
    check_unsavable(create_plan(TASKS(TASK(count_blocks, ARGUMENT_LIST(OFFRAMP_DEVICE_POINTER(&digits)))), NO_SLOTS),
                    "task 0: argument 0: the device address");
    offramp_task other = APPEND_SLOT();
    const offramp_module *module = load_kernels();
    other.kernel = get_kernel(module, "append_digit");
    check_unsavable(create_plan(TASKS(APPEND_SLOT(), other), DIGIT_SLOTS), "from 2 modules");
    check_status(offramp_module_unload(module));
}

CASE(damaged_newer_and_oversized_input_is_refused) {
    offramp_plan *plan = create_plan(TASKS(APPEND_SLOT()), DIGIT_SLOTS), *loaded;
    size_t size, needed;
    char *bytes = save_plan(plan, &size);
    CHECK_REJECTED(offramp_plan_save(plan, bytes, size - 1, &needed), INVALID, "and the plan needs");
    CHECK_EQ(needed, size);
    CHECK_REJECTED(offramp_plan_load(get_module(), bytes, size - 1, &loaded), INVALID, "is truncated");
    CHECK_REJECTED(offramp_plan_load(get_module(), NULL, 0, &loaded), INVALID, "is truncated");
    CHECK_REJECTED(offramp_plan_load(get_module(), bytes + 1, size - 1, &loaded), INVALID, "not a stored plan");
    CHECK_REJECTED(offramp_plan_load(get_module(), bytes, 2ul << 30, &loaded), INVALID, "the limit is 1073741824");
    CHECK_REJECTED(offramp_plan_load(NULL, bytes, size, &loaded), INVALID, "the module is null");
    bytes[size / 2]++;
    CHECK_REJECTED(offramp_plan_load(get_module(), bytes, size, &loaded), INVALID, "checksum");
    bytes[8] = 2;
    CHECK_REJECTED(offramp_plan_load(get_module(), bytes, size, &loaded), UNSUPPORTED, "has version 2");
    CHECK(!loaded);
    free(bytes);
    check_status(offramp_plan_destroy(plan));
}

CASE(a_long_plan_is_stored_and_launched) {
    enum { TASK_COUNT = 10000 };
    static offramp_task tasks[TASK_COUNT];
    offramp_task task = TASK(add_values, ARGUMENT_LIST(OFFRAMP_SLOT(0), OFFRAMP_SLOT(0), OFFRAMP_SLOT(1)), .grid = {1});
    for (int i = 0; i < TASK_COUNT; i++)
        tasks[i] = task;
    offramp_plan *plan = reload_plan(create_plan(tasks, TASK_COUNT, SLOTS(POINTER_SLOT, POINTER_SLOT)), get_module());
    long sum = 0, step = 3;
    check_status(LAUNCH(plan, READ_WRITE_BUFFER(sum), READ_WRITE_BUFFER(step)));
    CHECK_EQ(sum, 3 * TASK_COUNT);
    check_status(offramp_plan_destroy(plan));
}
