// Slots, mappings that change, and plans against the same tasks submitted as lists.
#include <pthread.h>

CASE(a_launch_binds_new_values_and_buffers) {
    long a = 0, b = 9;
    offramp_plan *plan = create_plan(TASKS(APPEND_SLOT(), APPEND_SLOT()), DIGIT_SLOTS);
    check_status(LAUNCH_DIGIT(plan, a, 1));
    check_status(LAUNCH_DIGIT(plan, a, 2));
    check_status(LAUNCH_DIGIT(plan, b, 2));
    CHECK(a == 1122 && b == 922 && !omp_target_is_present(&a, get_device()));
    long *seeded = get_global(get_module(), "seeded"), sum;
    check_status(LAUNCH(plan, OFFRAMP_DEVICE_POINTER(seeded), VALUE_OF(int, 3)));
    offramp_argument global = OFFRAMP_DEVICE_POINTER(seeded);
    check_status(SUBMIT(TASK(add_values, ARGUMENT_LIST(READ_WRITE_BUFFER(sum), global, global), .grid = {1})));
    CHECK_EQ(sum, 2 * 733);
    check_status(offramp_plan_destroy(plan));
}

CASE(a_plan_follows_a_mapping_that_has_changed) {
    long data[3] = {0}, other[3] = {0};
    offramp_argument field = VALUE_OF(Unaligned, .tag = 1, .pointer = &data[1]);
    field.pointer_count = 1, field.pointer_offsets = &(size_t){1};
    offramp_plan *plan = create_plan(
        TASKS(TASK(add_through_struct, ARGUMENT_LIST(field), .grid = {1}), APPEND(data, 1, .grid = {1})), NO_SLOTS);
    MAP(data);
    check_status(offramp_plan_launch(plan, NO_SLOTS, NULL, NULL));
    UNMAP(data);
    // It takes the memory that `data` had.
    MAP(other);
    MAP(data);
    check_status(offramp_plan_launch(plan, NO_SLOTS, NULL, NULL));
    UNMAP(data);
    check_status(offramp_plan_launch(plan, NO_SLOTS, NULL, NULL));
    UNMAP(other);
    CHECK(data[0] == 111 && data[1] == 3 && other[0] == 0 && other[1] == 0);
    check_status(offramp_plan_destroy(plan));
}

CASE(a_bound_value_may_hold_host_pointers) {
    long data[2] = {0};
    offramp_argument value = VALUE_OF(Unaligned, .tag = 5, .pointer = &data[1]);
    value.pointer_count = 1, value.pointer_offsets = &(size_t){1};
    offramp_task task = TASK(add_through_struct, ARGUMENT_LIST(OFFRAMP_SLOT(0)), .grid = {1});
    offramp_plan *plan = create_plan(TASKS(task, task), SLOTS(value));
    CHECK_REJECTED(LAUNCH(plan, value), INVALID, "slot 0: the pointer");
    MAP(data);
    check_status(LAUNCH(plan, value));
    UNMAP(data);
    CHECK_EQ(data[1], 10);
    check_status(offramp_plan_destroy(plan));
}

CASE_IF(a_tensor_map_follows_its_slot, has_feature(OFFRAMP_HAS_TENSOR_MAPS)) {
    _Alignas(64) int matrices[2][4][8];
    _Alignas(16) int tile[8];
    long digits = 0;
    for (int i = 0; i < 64; i++)
        matrices[i / 32][i / 8 % 4][i % 8] = i;
    enum { INT32 = 3 };
    offramp_tensor_map map = {sizeof map, INT32, 2, .dimensions = {8, 4}, .strides = {32}, .tile = {4, 2}};
    offramp_argument view = OFFRAMP_SLOT(0);
    view.tensor_map = &map;
    offramp_task first = TASK(append_digit, ARGUMENT_LIST(OFFRAMP_SLOT(2), VALUE_OF(int, 1)), .grid = {1});
    offramp_plan *plan = create_plan(TASKS(first, TASK(load_tile, ARGUMENT_LIST(OFFRAMP_SLOT(1), view), .grid = {1})),
                                     SLOTS(POINTER_SLOT, POINTER_SLOT, POINTER_SLOT));
    plan = reload_plan(plan, get_module());
    MAP(matrices);
    for (int index = 0; index < 2; index++) {
        check_status(
            LAUNCH(plan, READ_WRITE_BUFFER(matrices[index]), READ_WRITE_BUFFER(tile), READ_WRITE_BUFFER(digits)));
        for (int i = 0; i < 8; i++)
            CHECK_EQ(tile[i], matrices[index][1 + i / 4][4 + i % 4]);
    }
    UNMAP(matrices);
    check_status(offramp_plan_destroy(plan));
}

CASE(bad_plans_and_bindings_are_rejected) {
    long digits = 4;
    offramp_plan *plan;
    CHECK_REJECTED(offramp_plan_create(NULL, 0, NO_SLOTS, &plan), INVALID, "1 to 1048576 tasks, not 0");
    CHECK_REJECTED(offramp_plan_create(TASKS(APPEND_SLOT()), SLOTS(POINTER_SLOT), &plan), INVALID,
                   "task 0: argument 1: slot 1 does not exist");
    CHECK_REJECTED(offramp_plan_create(TASKS(APPEND(digits, 1), APPEND_SLOT()), NO_SLOTS, &plan), INVALID,
                   "task 1: argument 0: slot 0 does not exist");
    CHECK_REJECTED(offramp_plan_create(TASKS(APPEND_SLOT()), SLOTS(POINTER_SLOT, OFFRAMP_SCRATCH), &plan), INVALID,
                   "slot 1: its kind is 5");
    CHECK_REJECTED(offramp_plan_create(TASKS(APPEND_SLOT()), SLOTS(POINTER_SLOT, OFFRAMP_ARGUMENT()), &plan), INVALID,
                   "slot 1: a value has 1 to 32768 bytes, not 0");
    CHECK_REJECTED(offramp_plan_create(TASKS(APPEND_SLOT(), APPEND_SLOT(.block = {5000})), DIGIT_SLOTS, &plan), INVALID,
                   "task 1: kernel append_digit: its block of [5000, 1, 1]");
    CHECK_REJECTED(
        offramp_plan_create(TASKS(APPEND_SLOT(.block = {2, 2}, .flags = OFFRAMP_TASK_TUNABLE)), DIGIT_SLOTS, &plan),
        INVALID, "OFFRAMP_TASK_TUNABLE needs one dimension");
    if (is_gpu())
        CHECK_REJECTED(offramp_plan_create(TASKS(APPEND_SLOT()), SLOTS(POINTER_SLOT, POINTER_SLOT), &plan), INVALID,
                       "argument 1: the kernel takes 4 bytes, not 8");
    CHECK(!plan);
    CHECK_REJECTED(SUBMIT(APPEND_SLOT()), INVALID, "only a task of a plan can use slot 0");

    plan = create_plan(TASKS(APPEND_SLOT(), APPEND_SLOT()), DIGIT_SLOTS);
    CHECK_REJECTED(LAUNCH(NULL, POINTER_SLOT), INVALID, "the plan is null");
    CHECK_REJECTED(LAUNCH(plan, POINTER_SLOT), INVALID, "binding_count is 1, and the plan has 2 slots");
    CHECK_REJECTED(offramp_plan_launch(plan, NULL, 2, NULL, NULL), INVALID, "slot 0: the binding is null");
    CHECK_REJECTED(LAUNCH(plan, READ_WRITE_BUFFER(digits), OFFRAMP_VALUE(digits)), INVALID,
                   "slot 1: it takes a value of 4 bytes, not a value of 8 bytes");
    CHECK_REJECTED(LAUNCH(plan, OFFRAMP_VALUE(digits), VALUE_OF(int, 1)), INVALID, "slot 0: it takes a buffer");
    CHECK(!omp_target_is_present(&digits, get_device()));
    check_status(LAUNCH_DIGIT(plan, digits, 2));
    CHECK_EQ(digits, 422);
    check_status(offramp_plan_destroy(plan));
}

CASE(a_plan_retains_its_module) {
    const offramp_module *module = load_kernels();
    offramp_task task = APPEND_SLOT();
    task.kernel = get_kernel(module, "append_digit");
    offramp_plan *plan = create_plan(TASKS(task, task), DIGIT_SLOTS);
    long digits = 0;
    offramp_submission *submission;
    check_status(offramp_plan_launch(plan, SLOTS(READ_WRITE_BUFFER(digits), VALUE_OF(int, 1)), NULL, &submission));
    CHECK_REJECTED(offramp_module_unload(module), INVALID, "a plan with them not destroyed");
    check_status(offramp_plan_destroy(plan));
    check_status(offramp_module_unload(module));
    check_status(offramp_wait(submission));
    CHECK_EQ(digits, 11);
}

// Slot N is variable N, and the terms follow. A task of group G uses only variables 2 * G and 2 * G + 1.
enum { VARIABLE_COUNT = 8, TERM_COUNT = 3, MAX_RANDOM_TASKS = 14 };

typedef struct {
    int target, source, term, group, skipping_term; // `skipping_term` is -1 for a task that always runs
} RandomTask;

static void submit_random_list(const RandomTask *random, int count, unsigned long *variables, const unsigned *terms) {
    offramp_task tasks[MAX_RANDOM_TASKS];
    offramp_argument arguments[MAX_RANDOM_TASKS][3];
    for (int i = 0; i < count; i++) {
        arguments[i][0] = (offramp_argument)READ_WRITE_BUFFER(variables[random[i].target]);
        arguments[i][1] = (offramp_argument)READ_WRITE_BUFFER(variables[random[i].source]);
        arguments[i][2] = (offramp_argument)OFFRAMP_VALUE(terms[random[i].term]);
        tasks[i] = (offramp_task)TASK(mix_values, ARGUMENTS(arguments[i]), .group = random[i].group,
                                      .grid = {random[i].skipping_term < 0 || terms[random[i].skipping_term]});
    }
    check_status(offramp_submit(tasks, count, NULL));
}

static offramp_plan *create_random_plan(const RandomTask *random, int count, const offramp_argument *slots) {
    offramp_task tasks[MAX_RANDOM_TASKS];
    offramp_argument arguments[MAX_RANDOM_TASKS][3];
    offramp_node nodes[MAX_RANDOM_TASKS][3];
    offramp_sizes sizes[MAX_RANDOM_TASKS];
    for (int i = 0; i < count; i++) {
        int indexes[] = {random[i].target, random[i].source, VARIABLE_COUNT + random[i].term};
        for (int j = 0; j < 3; j++)
            arguments[i][j] = (offramp_argument)OFFRAMP_SLOT(indexes[j]);
        nodes[i][0] = (offramp_node)OFFRAMP_SLOT_INTEGER(UINT32, VARIABLE_COUNT + random[i].skipping_term);
        nodes[i][1] = (offramp_node)OFFRAMP_CONSTANT(1), nodes[i][2] = (offramp_node)OFFRAMP_OPERATOR(MIN);
        sizes[i] = (offramp_sizes)OFFRAMP_SIZES(.grid = {{nodes[i], 3}});
        tasks[i] = (offramp_task)TASK(mix_values, ARGUMENTS(arguments[i]), .group = random[i].group, .grid = {1},
                                      .sizes = random[i].skipping_term < 0 ? NULL : &sizes[i]);
    }
    return create_plan(tasks, count, slots, VARIABLE_COUNT + TERM_COUNT);
}

CASE(random_plans_match_the_same_lists) {
    unsigned seed = 19;
    for (int round = 0; round < 60; round++) {
        RandomTask random[MAX_RANDOM_TASKS];
        int count = 1 + rand_r(&seed) % MAX_RANDOM_TASKS, is_present = rand_r(&seed) % 2;
        for (int i = 0; i < count; i++) {
            int group = rand_r(&seed) % 4, range = group ? 2 : VARIABLE_COUNT;
            random[i] = (RandomTask){2 * group + rand_r(&seed) % range, 2 * group + rand_r(&seed) % range,
                                     rand_r(&seed) % TERM_COUNT, group, rand_r(&seed) % 8 ? -1 : round % TERM_COUNT};
        }
        unsigned long actual[2][VARIABLE_COUNT] = {{1, 2, 3}, {4, 5}},
                      expected[2][VARIABLE_COUNT] = {{1, 2, 3}, {4, 5}};
        unsigned terms[TERM_COUNT] = {0};
        offramp_argument bindings[VARIABLE_COUNT + TERM_COUNT];
        offramp_submission *submissions[6] = {0};
        offramp_plan *plan = NULL;
        if (is_present)
            MAP(actual);
        for (unsigned launch = 0; launch < COUNT(submissions); launch++) {
            int set = rand_r(&seed) % 2, is_detached = rand_r(&seed) % 2;
            terms[rand_r(&seed) % TERM_COUNT] = rand_r(&seed) % 3;
            for (int i = 0; i < VARIABLE_COUNT; i++)
                bindings[i] = (offramp_argument)READ_WRITE_BUFFER(actual[set][i]);
            for (int i = 0; i < TERM_COUNT; i++)
                bindings[VARIABLE_COUNT + i] = (offramp_argument)OFFRAMP_VALUE(terms[i]);
            plan = plan ?: create_random_plan(random, count, bindings);
            if (launch == round % 12)
                plan = reload_plan(plan, get_module());
            check_status(
                offramp_plan_launch(plan, bindings, COUNT(bindings), NULL, is_detached ? &submissions[launch] : NULL));
            submit_random_list(random, count, expected[set], terms);
        }
        for (unsigned i = 0; i < COUNT(submissions); i++)
            check_status(offramp_wait(submissions[(i + round) % COUNT(submissions)]));
        if (is_present)
            UNMAP(actual);
        check_equal(memcmp(actual, expected, sizeof actual), 0, "the difference in the round of this number", round);
        check_status(offramp_plan_destroy(plan));
    }
}

static void *launch_repeatedly(void *plan) {
    for (long iteration = 0; iteration < 30; iteration++) {
        long digits = iteration;
        offramp_submission *submission = NULL;
        check_status(offramp_plan_launch(plan, SLOTS(READ_WRITE_BUFFER(digits), VALUE_OF(int, iteration % 10)), NULL,
                                         iteration % 2 ? &submission : NULL));
        check_status(offramp_wait(submission));
        CHECK_EQ(digits, iteration * 100 + iteration % 10 * 11);
    }
    return NULL;
}

CASE(threads_launch_one_plan) {
    pthread_t threads[4];
    offramp_plan *plan = create_plan(TASKS(APPEND_SLOT(), APPEND_SLOT(.group = 1)), DIGIT_SLOTS);
    for (unsigned i = 0; i < COUNT(threads); i++)
        pthread_create(&threads[i], NULL, launch_repeatedly, plan);
    for (unsigned i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    check_status(offramp_plan_destroy(plan));
}

// The test runs it under `offramp tune`, `profile` and `record` too.
CASE(a_tunable_task_covers_its_range) {
    static int values[1 << 16];
    enum { LAUNCH_COUNT = 100 };
    offramp_plan *plan = create_plan(
        TASKS(TASK(increment_range, ARGUMENT_LIST(OFFRAMP_SLOT(0), VALUE_OF(unsigned, COUNT(values))), .grid = {128},
                   .block = {512}, .flags = OFFRAMP_TASK_TUNABLE),
              TASK(mix_values, ARGUMENT_LIST(OFFRAMP_SLOT(1), OFFRAMP_SLOT(1), VALUE_OF(unsigned, 0)), .grid = {1})),
        SLOTS(POINTER_SLOT, POINTER_SLOT));
    unsigned long zero = 0;
    MAP(values);
    for (int launch = 0; launch < LAUNCH_COUNT; launch++)
        check_status(LAUNCH(plan, READ_WRITE_BUFFER(values), READ_WRITE_BUFFER(zero)));
    UNMAP(values);
    for (unsigned i = 0; i < COUNT(values); i++)
        CHECK_EQ(values[i], LAUNCH_COUNT);
    check_status(offramp_plan_destroy(plan));
}
