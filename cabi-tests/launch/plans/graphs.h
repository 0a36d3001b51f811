// What a plan asks of the driver.

typedef struct {
    long total, graph_launches, updates, instantiations, waits;
} CallCounts;

static long count_either(const char *cuda_name, const char *hip_name) {
    return SIM(count_calls)(is_cuda() ? cuda_name : hip_name);
}

// The calls since the last time that this was called.
static CallCounts take_call_counts(void) {
    static CallCounts previous;
    CallCounts before = previous;
    previous = (CallCounts){
        count_driver_calls(),
        count_either("cuGraphLaunch", "hipGraphLaunch"),
        count_either("cuGraphExecKernelNodeSetParams_v2", "hipGraphExecKernelNodeSetParams"),
        count_either("cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"),
        count_either("cuStreamQuery", "hipStreamQuery") + count_either("cuEventQuery", "hipEventQuery"),
    };
    return (CallCounts){previous.total - before.total, previous.graph_launches - before.graph_launches,
                        previous.updates - before.updates, previous.instantiations - before.instantiations,
                        previous.waits - before.waits};
}

// The simulator's first query of a stream waits for its work, so that it is the only one.
#define CHECK_GRAPH_LAUNCH(update_count, other_count)                                                                  \
    do {                                                                                                               \
        CallCounts counts = take_call_counts();                                                                        \
        CHECK(counts.graph_launches == 1 && counts.waits == 1);                                                        \
        CHECK_EQ(counts.updates, update_count);                                                                        \
        CHECK_EQ(counts.total, 2 + (update_count) + (other_count));                                                    \
    } while (0)

static int has_simulated_graphs(void) {
    return is_simulated() && !getenv("OFFRAMP_SIM_HIDE") && !getenv("OFFRAMP_SIM_HIP_VERSION");
}

CASE_IF(a_launch_is_one_call_and_one_wait_plus_one_call_for_each_changed_task, has_simulated_graphs()) {
    enum { TASK_COUNT = 200 };
    unsigned long variables[4] = {0};
    offramp_argument arguments[TASK_COUNT][3];
    offramp_task tasks[TASK_COUNT];
    for (int i = 0; i < TASK_COUNT; i++) {
        int group = i % 10 < 4 ? 0 : 1 + i % 3;
        arguments[i][0] = arguments[i][1] = (offramp_argument)READ_WRITE_BUFFER(variables[group]);
        arguments[i][2] = (offramp_argument)OFFRAMP_SLOT(i % 70 == 0);
        tasks[i] = (offramp_task)TASK(mix_values, ARGUMENTS(arguments[i]), .grid = {1}, .group = group,
                                      .scratch_stride = 8, .scratch_end = 100);
    }
    offramp_plan *plan = create_plan(tasks, TASK_COUNT, SLOTS(VALUE_OF(int, 0), VALUE_OF(int, 0)));
    offramp_submission *submission;
    MAP(variables);
    check_status(offramp_plan_launch(plan, SLOTS(VALUE_OF(int, 1), VALUE_OF(int, 1)), NULL, &submission));
    check_status(offramp_wait(submission));
    take_call_counts();
    check_status(LAUNCH(plan, VALUE_OF(int, 1), VALUE_OF(int, 1)));
    CHECK_GRAPH_LAUNCH(0, 0);
    check_status(LAUNCH(plan, VALUE_OF(int, 1), VALUE_OF(int, 2)));
    CHECK_GRAPH_LAUNCH(3, 0);
    check_status(LAUNCH(plan, VALUE_OF(int, 2), VALUE_OF(int, 3)));
    CHECK_GRAPH_LAUNCH(TASK_COUNT, 0);
    // A launch that is waited for later records an event.
    check_status(offramp_plan_launch(plan, SLOTS(VALUE_OF(int, 2), VALUE_OF(int, 3)), NULL, &submission));
    check_status(offramp_wait(submission));
    CHECK_GRAPH_LAUNCH(0, 1);
    UNMAP(variables);
    check_status(offramp_plan_destroy(plan));
    CHECK_EQ(SIM(count_live_graphs)(), 0);
}

CASE_IF(launches_in_flight_share_one_stream, has_simulated_graphs()) {
    long digits = 0;
    offramp_submission *submissions[8];
    offramp_plan *plan = create_plan(TASKS(APPEND_SLOT(), APPEND_SLOT()), DIGIT_SLOTS);
    MAP(digits);
    for (int i = 0; i < 8; i++)
        check_status(
            offramp_plan_launch(plan, SLOTS(READ_WRITE_BUFFER(digits), VALUE_OF(int, i + 1)), NULL, &submissions[i]));
    CHECK_EQ(SIM(count_pending_work)(), 16);
    CHECK_EQ(count_either("cuStreamWaitEvent", "hipStreamWaitEvent"), 0);
    for (int i = 0; i < 8; i++)
        check_status(offramp_wait(submissions[i]));
    UNMAP(digits);
    CHECK_EQ(digits, 1122334455667788);
    check_status(offramp_plan_destroy(plan));
}

// Of the nodes that no edge orders, the simulator runs the last first.
CASE_IF(no_edge_joins_two_groups, has_simulated_graphs()) {
    long digits = 0;
    offramp_plan *plan = create_plan(TASKS(APPEND(digits, 1, .grid = {1}), APPEND(digits, 2, .grid = {1}, .group = 1),
                                           APPEND(digits, 3, .grid = {1}, .group = 1),
                                           APPEND(digits, 4, .grid = {1}, .group = 2), APPEND(digits, 5, .grid = {1})),
                                     NO_SLOTS);
    check_status(offramp_plan_launch(plan, NO_SLOTS, NULL, NULL));
    CHECK_EQ(digits, 14235);
    check_status(offramp_plan_destroy(plan));
}

CASE_IF(a_skipped_task_is_a_disabled_node, has_simulated_graphs() && is_cuda()) {
    long digits = 0;
    offramp_plan *plan = create_plan(TASKS(APPEND_SLOT(), APPEND_SLOT(GRID(OFFRAMP_SLOT_INTEGER(INT32, 2)))),
                                     SLOTS(POINTER_SLOT, VALUE_OF(int, 0), VALUE_OF(int, 0)));
    MAP(digits);
    for (int launch = 0; launch < 3; launch++) {
        take_call_counts();
        check_status(LAUNCH(plan, READ_WRITE_BUFFER(digits), VALUE_OF(int, 1), VALUE_OF(int, launch % 2)));
        if (launch > 0)
            CHECK_GRAPH_LAUNCH(0, 1);
    }
    UNMAP(digits);
    CHECK_EQ(digits, 1111);
    check_status(offramp_plan_destroy(plan));
}

CASE_IF(hip_replaces_a_graph_that_has_had_many_updates, has_simulated_graphs() && !is_cuda()) {
    static offramp_task tasks[4096];
    offramp_task task = TASK(mix_values, ARGUMENT_LIST(OFFRAMP_SLOT(0), OFFRAMP_SLOT(0), OFFRAMP_SLOT(1)), .grid = {1});
    unsigned long actual = 0, expected = 0;
    for (unsigned i = 0; i < COUNT(tasks); i++)
        tasks[i] = task;
    offramp_plan *plan = create_plan(tasks, COUNT(tasks), DIGIT_SLOTS);
    offramp_submission *submissions[18];
    take_call_counts();
    for (unsigned launch = 0; launch < COUNT(submissions); launch++) {
        check_status(offramp_plan_launch(plan, SLOTS(READ_WRITE_BUFFER(actual), OFFRAMP_VALUE(launch)), NULL,
                                         &submissions[launch]));
        for (unsigned i = 0; i < COUNT(tasks); i++)
            expected = expected * 32 + launch;
    }
    for (unsigned launch = 0; launch < COUNT(submissions); launch++)
        check_status(offramp_wait(submissions[launch]));
    CHECK(actual == expected && take_call_counts().instantiations == 2 && SIM(count_live_graphs)() == 2);
    check_status(offramp_plan_destroy(plan));
}

CASE(cooperative_and_clustered_tasks_and_large_parameters_run_in_a_plan) {
    int arrivals[2] = {0}, coordinates[4] = {0};
    unsigned shared_bytes = get_properties().max_shared_bytes;
    long result;
    Large large = {0};
    offramp_plan *plan = create_plan(
        TASKS(TASK(wait_for_all_blocks, ARGUMENT_LIST(OFFRAMP_SLOT(0)), .grid = {6},
                   .flags = has_feature(OFFRAMP_HAS_COOPERATIVE_LAUNCH) ? OFFRAMP_TASK_COOPERATIVE : 0),
              TASK(record_block_coordinates, ARGUMENT_LIST(READ_WRITE_BUFFER(coordinates), OFFRAMP_VALUE(shared_bytes)),
                   .grid = {4}, .cluster = {has_feature(OFFRAMP_HAS_CLUSTERS) ? 2 : 1}, .shared_bytes = shared_bytes),
              TASK(read_large_value, ARGUMENT_LIST(VALUE_OF(char, 1), OFFRAMP_SLOT(1), READ_WRITE_BUFFER(result)),
                   .grid = {1})),
        SLOTS(POINTER_SLOT, OFFRAMP_VALUE(large)));
    MAP(arrivals);
    MAP(coordinates);
    // The last launch changes the cooperative task's argument.
    for (int launch = 0; launch < 3; launch++) {
        long before = has_simulated_graphs() ? count_either("cuGraphLaunch", "hipGraphLaunch") : 0;
        large.bytes[4999] = launch;
        check_status(LAUNCH(plan, READ_WRITE_BUFFER(arrivals[launch / 2]), OFFRAMP_VALUE(large)));
        CHECK_EQ(result, 1 + launch);
        if (has_simulated_graphs())
            CHECK_EQ(count_either("cuGraphLaunch", "hipGraphLaunch") - before, is_cuda() && launch < 2);
    }
    UNMAP(coordinates);
    UNMAP(arrivals);
    CHECK(arrivals[0] == 12 && arrivals[1] == 6 && coordinates[0] == 3 && coordinates[3] == 12);
    check_status(offramp_plan_destroy(plan));
}

CASE_IF(a_task_that_the_driver_refuses_is_named, is_simulated() && is_cuda()) {
    long count = 0;
    offramp_task valid_task = TASK(count_blocks, ARGUMENT_LIST(READ_WRITE_BUFFER(count)), .grid = {32}),
                 invalid_task = valid_task;
    invalid_task.cluster[0] = 32;
    offramp_plan *plan = create_plan(TASKS(valid_task, invalid_task), NO_SLOTS);
    CHECK_REJECTED(offramp_plan_launch(plan, NO_SLOTS, NULL, NULL), FAILED, "task 1 (kernel count_blocks)");
    CHECK(count == 0 && !omp_target_is_present(&count, get_device()));
    check_status(offramp_plan_destroy(plan));
}
