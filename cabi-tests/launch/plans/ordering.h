// Submissions that follow other submissions, or a stream of the caller's.

#define AFTER(...)                                                                                                     \
    &(offramp_order)OFFRAMP_ORDER(.after = (offramp_submission *[]){__VA_ARGS__},                                      \
                                  .after_count = sizeof((offramp_submission *[]){__VA_ARGS__}) / sizeof(void *))
#define ON_STREAM(handle) &(offramp_order)OFFRAMP_ORDER(.flags = OFFRAMP_ORDER_STREAM, .stream = (handle))
#define DRIVER_CALL(cuda_name, hip_name, parameters, ...)                                                              \
    CHECK_EQ(((int(*) parameters)find_driver_symbol(is_cuda() ? cuda_name : hip_name))(__VA_ARGS__), 0)

void *omp_get_mapped_ptr(const void *, int);

// While the simulator's kernels are paused, a wait on the host never returns.
static void pause_kernels(int is_paused) {
    if (is_simulated() && !getenv("OFFRAMP_SIM_HIDE"))
        SIM(pause_kernels)(is_paused);
}

static void *create_stream(void) {
    void *stream;
    DRIVER_CALL("cuStreamCreate", "hipStreamCreateWithFlags", (void **, unsigned), &stream, 1);
    return stream;
}

CASE(lists_and_plans_follow_earlier_submissions_without_a_wait) {
    long a = 0, b = 0, sum = 0;
    offramp_submission *first, *second, *third, *fourth;
    offramp_plan *plan = create_plan(TASKS(APPEND_SLOT(.group = 1), APPEND_SLOT()), DIGIT_SLOTS);
    MAP(a), MAP(b), MAP(sum);
    pause_kernels(1);
    check_status(offramp_submit(TASKS(APPEND(a, 1, .grid = {1}, .group = 1)), &first));
    check_status(offramp_submit(TASKS(APPEND(b, 2, .grid = {1})), &second));
    check_status(offramp_plan_launch(plan, SLOTS(READ_WRITE_BUFFER(a), VALUE_OF(int, 3)), AFTER(first), &third));
    offramp_task last =
        TASK(add_values, ARGUMENT_LIST(READ_WRITE_BUFFER(sum), READ_WRITE_BUFFER(a), READ_WRITE_BUFFER(b)), .grid = {1},
             .group = 1);
    check_status(offramp_submit_ordered(&last, 1, AFTER(third, NULL, second, second), &fourth));
    if (is_simulated() && !getenv("OFFRAMP_SIM_HIDE"))
        CHECK(offramp_poll(first) == OFFRAMP_NOT_READY && offramp_poll(third) == OFFRAMP_NOT_READY);
    pause_kernels(0);
    check_status(offramp_wait(fourth));
    UNMAP(sum);
    CHECK_EQ(sum, 133 + 2);
    CHECK(offramp_poll(third) == OFFRAMP_OK && offramp_poll(first) == OFFRAMP_OK && offramp_wait(second) == OFFRAMP_OK);
    UNMAP(a), UNMAP(b);
    check_status(offramp_plan_destroy(plan));
}

CASE_IF(the_host_waits_for_a_submission_on_another_device, is_simulated() && getenv("OFFRAMP_SIM_DEVICES")) {
    long a = 0, b = 0;
    offramp_task other = APPEND(b, 2, .grid = {1});
    other.kernel = get_kernel(load_kernels_on_device(get_device() + 1), "append_digit");
    offramp_submission *first;
    check_status(offramp_submit(TASKS(APPEND(a, 1, .grid = {1})), &first));
    CHECK_EQ(SIM(count_pending_work)(), 1);
    check_status(offramp_submit_ordered(&other, 1, AFTER(first), NULL));
    CHECK_EQ(SIM(count_pending_work)(), 0);
    check_status(offramp_wait(first));
    CHECK(a == 1 && b == 2);
}

// The middle submission neither creates the mapping of `digits` nor ends it.
CASE(a_chain_copies_back_what_any_of_its_submissions_writes) {
    for (int first_wait = 0; first_wait < 3; first_wait++) {
        long digits = 4, before, after;
        offramp_argument input = OFFRAMP_BUFFER(READ, &digits, sizeof digits);
        offramp_task tasks[] = {TASK(add_values, ARGUMENT_LIST(READ_WRITE_BUFFER(before), input, input), .grid = {1}),
                                APPEND(digits, 2, .grid = {1}),
                                TASK(add_values, ARGUMENT_LIST(READ_WRITE_BUFFER(after), input, input), .grid = {1})};
        offramp_submission *submissions[3], *last = NULL;
        offramp_order order = OFFRAMP_ORDER(.after = &last, .after_count = 1);
        for (int i = 0; i < 3; i++)
            check_status(offramp_submit_ordered(&tasks[i], 1, &order, &last)), submissions[i] = last;
        for (int i = 0; i < 3; i++)
            check_status(offramp_wait(submissions[(first_wait + i) % 3]));
        CHECK(before == 8 && digits == 42 && after == 84 && !omp_target_is_present(&digits, get_device()));
    }
}

// The caller's stream clears the variable before the tasks, and copies it after them.
CASE_IF(tasks_run_between_the_work_of_a_stream, is_gpu()) {
    void *streams[] = {create_stream(), NULL};
    offramp_plan *plan = create_plan(TASKS(APPEND_SLOT(), APPEND_SLOT(.group = 1)), DIGIT_SLOTS);
    long digits = 9;
    MAP(digits);
    void *address = omp_get_mapped_ptr(&digits, get_device());
    for (int variant = 0; variant < 6; variant++) {
        void *stream = streams[variant % 2];
        long copy = 0;
        offramp_submission *submission;
        pause_kernels(1);
        DRIVER_CALL("cuMemsetD8Async", "hipMemsetD8Async", (void *, unsigned char, size_t, void *), address, 0, 8,
                    stream);
        if (variant < 2)
            check_status(offramp_plan_launch(plan, SLOTS(READ_WRITE_BUFFER(digits), VALUE_OF(int, 5)),
                                             ON_STREAM(stream), &submission));
        else
            check_status(offramp_submit_ordered(
                TASKS(APPEND(digits, 5, .grid = {1}), APPEND(digits, 5, .grid = {1}, .group = variant / 4)),
                ON_STREAM(stream), &submission));
        pause_kernels(0);
        DRIVER_CALL("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", (void *, void *, size_t, void *), &copy, address, 8,
                    stream);
        DRIVER_CALL("cuStreamSynchronize", "hipStreamSynchronize", (void *), stream);
        CHECK_EQ(copy, 55);
        check_status(offramp_wait(submission));
    }
    UNMAP(digits);
    check_status(offramp_plan_destroy(plan));
}

CASE_IF(a_plan_runs_in_order_across_streams, is_gpu()) {
    void *streams[] = {create_stream(), create_stream()};
    offramp_plan *plan = create_plan(TASKS(APPEND_SLOT(), APPEND_SLOT()), DIGIT_SLOTS);
    long digits = 0;
    offramp_submission *submissions[3] = {0};
    for (int i = 0; i < 3; i++)
        check_status(offramp_plan_launch(plan, SLOTS(READ_WRITE_BUFFER(digits), VALUE_OF(int, i + 1)),
                                         ON_STREAM(streams[i % 2]), i < 2 ? &submissions[i] : NULL));
    CHECK_EQ(digits, 112233);
    for (int i = 0; i < 2; i++)
        check_status(offramp_wait(submissions[i]));
    check_status(offramp_plan_destroy(plan));
}

CASE(bad_orders_are_rejected) {
    long digits = 4;
    offramp_task task = APPEND(digits, 1, .grid = {1});
#define SUBMIT_ORDERED(...) offramp_submit_ordered(&task, 1, &(offramp_order)OFFRAMP_ORDER(__VA_ARGS__), NULL)
    CHECK_REJECTED(SUBMIT_ORDERED(.stream = &digits), INVALID, "but not the flag OFFRAMP_ORDER_STREAM");
    CHECK_REJECTED(SUBMIT_ORDERED(.flags = 6), UNSUPPORTED, "flags 0x6");
    CHECK_REJECTED(SUBMIT_ORDERED(.after_count = 2), INVALID, "earlier submissions is null");
    CHECK_REJECTED(offramp_submit_ordered(NULL, 0, AFTER(NULL), NULL), INVALID, "count is 0");
    if (!is_gpu())
        CHECK_REJECTED(SUBMIT_ORDERED(.flags = OFFRAMP_ORDER_STREAM), UNSUPPORTED, "has no streams");
    CHECK(digits == 4 && !omp_target_is_present(&digits, get_device()));
}

// The test makes one driver call fail, a different one each time.
CASE_IF(any_driver_call_may_fail, getenv("OFFRAMP_SIM_FAIL") != NULL) {
    void *stream = (get_module(), create_stream());
    long digits = 0, expected = 0;
    offramp_plan *plan = create_plan(TASKS(APPEND_SLOT(), APPEND_SLOT(.group = 1)), DIGIT_SLOTS);
    offramp_submission *submissions[2];
    long before = SIM(count_calls)(NULL);
    int has_failed = 0;
    for (int i = 0; i < 2; i++, expected = expected * 100 + 11 * i)
        has_failed |= offramp_plan_launch(plan, SLOTS(READ_WRITE_BUFFER(digits), VALUE_OF(int, i + 1)),
                                          i ? ON_STREAM(stream) : NULL, &submissions[i]);
    for (int i = 0; i < 2; i++)
        has_failed |= offramp_wait(submissions[i]);
    printf("calls %ld %ld %d\n", before, SIM(count_calls)(NULL), has_failed);
    CHECK(has_failed ? !!strstr(offramp_last_error(), "failed with") : digits == expected);
    CHECK(!omp_target_is_present(&digits, get_device()));
    digits = 4;
    check_status(LAUNCH_DIGIT(plan, digits, 2));
    CHECK_EQ(digits, 422);
    check_status(offramp_plan_destroy(plan));
}
