// Every kernel shape in every host context. Each case is one context, and runs all shapes, blocking and with `nowait`.
//
// WITH_TASKS adds the shapes that create tasks or set ICVs, which changes how the whole image is run.
// WITH_TOOL attaches an OMPT tool.
#include "cases.h"
#include <omp.h>
#include <pthread.h>
#include <unistd.h>

#ifdef WITH_TOOL
#include <omp-tools.h>
static int initialize_tool(ompt_function_lookup_t lookup, int device, ompt_data_t *data) { return 1; }
static void finalize_tool(ompt_data_t *data) {}
ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
    static ompt_start_tool_result_t result = {initialize_tool, finalize_tool, {0}};
    return &result;
}
#endif

#ifdef WITH_TASKS
#define IS_IN_FINAL_TASK omp_in_final()
#else
#define IS_IN_FINAL_TASK 0
#endif

enum { COUNT = 100 };

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define LOOP for (int index = 0; index < COUNT; index++)

#pragma omp declare target
static int is_initial_state(void) {
    omp_sched_t kind;
    int chunk_size;
    omp_get_schedule(&kind, &chunk_size);
    return omp_get_thread_num() == 0 && omp_get_num_threads() == 1 && omp_get_team_num() == 0 &&
           omp_get_num_teams() == 1 && omp_get_level() == 0 && !omp_in_parallel() && !IS_IN_FINAL_TASK &&
           omp_get_max_threads() == 3 && !omp_get_dynamic() && kind == omp_sched_static && omp_get_max_teams() == 0 &&
           omp_get_thread_limit() >= 256;
}

static int count_in_orphaned_loop(void) {
    int count = 0;
    PRAGMA(omp for) LOOP count++;
    PRAGMA(omp barrier)
    PRAGMA(omp single) count += omp_get_level();
    return count;
}

static int count_threads(int thread_count, int is_parallel) {
    int count = 0;
    PRAGMA(omp parallel num_threads(thread_count) if (is_parallel) reduction(+ : count)) count += omp_get_level();
    return count;
}

#ifdef WITH_TASKS
static void add_in_task(int *sum) {
    PRAGMA(omp task) __atomic_fetch_add(sum, 1, __ATOMIC_RELAXED);
}

static int count_in_awaited_task(void) {
    int count = 0;
    add_in_task(&count);
    PRAGMA(omp taskwait)
    return count;
}

static int change_icvs(void) {
    int was_initial = is_initial_state();
    omp_set_num_threads(1), omp_set_dynamic(1), omp_set_schedule(omp_sched_guided, 7);
    return was_initial;
}
#endif
#pragma omp end declare target

// Each row has a name, the expected sum, the rest of the `target` directive in parentheses, and the body.
#define PLAIN_SHAPES(SHAPE)                                                                                            \
    SHAPE(initial_state, 1, (), sum = is_initial_state();)                                                             \
    SHAPE(orphaned_loop, COUNT, (), sum = count_in_orphaned_loop();)                                                   \
    SHAPE(inner_parallel, 5, (), sum = count_threads(5, 1);)                                                           \
    SHAPE(serialized_parallel, 1, (), sum = count_threads(5, 0);)                                                      \
    SHAPE(default_team_size, 3, (parallel reduction(+ : sum)), sum++;)                                                 \
    SHAPE(parallel_loop, COUNT, (parallel for reduction(+ : sum)), LOOP sum++;)                                        \
    SHAPE(teams_only, 1, (teams reduction(+ : sum)), sum++;)                                                           \
    SHAPE(teams_loop, COUNT, (teams distribute reduction(+ : sum)), LOOP sum++;)                                       \
    SHAPE(combined_loop, COUNT, (teams distribute parallel for reduction(+ : sum)), LOOP sum++;)                       \
    SHAPE(league, 0 + 1 + 2, (teams num_teams(3) reduction(+ : sum)), sum += omp_get_team_num();)                      \
    SHAPE(league_loop, COUNT, (teams distribute parallel for num_teams(2) thread_limit(2) reduction(+ : sum)),         \
          LOOP sum++;)
#ifdef WITH_TASKS
#define TASK_SHAPES(SHAPE)                                                                                             \
    SHAPE(tasks, COUNT, (), LOOP add_in_task(&sum);)                                                                   \
    SHAPE(tasks_in_parallel, COUNT, (parallel for), LOOP add_in_task(&sum);)                                           \
    SHAPE(tasks_in_league, COUNT, (teams distribute num_teams(2) thread_limit(2)), LOOP add_in_task(&sum);)            \
    SHAPE(taskwait_in_teams, 1, (teams reduction(+ : sum)), sum += count_in_awaited_task();)                           \
    SHAPE(taskwait_in_league, 2, (teams num_teams(2) thread_limit(2) reduction(+ : sum)),                              \
          sum += count_in_awaited_task();)                                                                             \
    SHAPE(dynamic_loop, COUNT, (teams distribute parallel for schedule(dynamic) reduction(+ : sum)), LOOP sum++;)      \
    SHAPE(changed_icvs, 1, (), sum = change_icvs();)
#else
#define TASK_SHAPES(SHAPE)
#endif

#define UNWRAP(...) __VA_ARGS__
#define EXPAND_PRAGMA(...) PRAGMA(__VA_ARGS__)
#define DEFINE_SHAPE(name, expected, directive, ...)                                                                   \
    static void run_##name(int is_deferred) {                                                                          \
        int sum = 0;                                                                                                   \
        if (is_deferred) {                                                                                             \
            EXPAND_PRAGMA(omp target UNWRAP directive map(tofrom : sum) nowait) __VA_ARGS__                            \
            PRAGMA(omp taskwait)                                                                                       \
        } else {                                                                                                       \
            EXPAND_PRAGMA(omp target UNWRAP directive map(tofrom : sum)) __VA_ARGS__                                   \
        }                                                                                                              \
        check_equal(sum, expected, is_deferred ? #name " with nowait" : #name, __LINE__);                              \
    }
PLAIN_SHAPES(DEFINE_SHAPE)
TASK_SHAPES(DEFINE_SHAPE)

static int is_deferral_tested = 1;

// The regions must also leave the calling thread's own state as it was.
static void run_shapes(void) {
    int thread = omp_get_thread_num(), level = omp_get_level(), max_threads = omp_get_max_threads();
    int is_dynamic = omp_get_dynamic();
#define RUN_SHAPE(name, ...) run_##name(is_deferred);
    for (int is_deferred = 0; is_deferred <= is_deferral_tested; is_deferred++) {
        PLAIN_SHAPES(RUN_SHAPE)
        TASK_SHAPES(RUN_SHAPE)
    }
    CHECK(omp_get_thread_num() == thread && omp_get_level() == level);
    CHECK(omp_get_max_threads() == max_threads && omp_get_dynamic() == is_dynamic);
}

static void run_in_parallel(int thread_count) {
#pragma omp parallel num_threads(thread_count)
    run_shapes();
}

static void *run_in_thread(void *unused) { return run_shapes(), NULL; }

CASE(initial_thread) { run_shapes(); }

CASE(changed_host_icvs) {
    omp_set_num_threads(2), omp_set_dynamic(1), omp_set_schedule(omp_sched_dynamic, 5);
    omp_set_num_teams(4), omp_set_teams_thread_limit(1);
    run_shapes();
    omp_set_dynamic(0);
    CHECK_EQ(omp_get_max_teams(), 4);
}

CASE(parallel_of_1_then_2_5_and_8) { run_in_parallel(1), run_in_parallel(2), run_in_parallel(5), run_in_parallel(8); }

CASE_IF(parallel_of_33, getenv("WITH_LARGE_TEAM") != NULL) { run_in_parallel(33); }

CASE(unequal_region_counts) {
#pragma omp parallel num_threads(5)
    for (int repeat = 0; repeat < omp_get_thread_num() % 3; repeat++)
        run_shapes();
}

CASE(host_teams) {
#ifdef WITH_TOOL
    // Under a tool libomp runs the target tasks, and it crashes on one in a host league.
    is_deferral_tested = 0;
#endif
    for (int team_count = 1; team_count <= 2; team_count++) {
#pragma omp teams distribute num_teams(team_count) thread_limit(2)
        for (int team = 0; team < 2; team++)
            run_shapes();
#pragma omp teams distribute parallel for num_teams(team_count) thread_limit(2)
        for (int thread = 0; thread < 4; thread++)
            run_shapes();
    }
    is_deferral_tested = 1;
}

CASE(host_tasks) {
#pragma omp parallel num_threads(2)
#pragma omp single
    for (int task = 0; task < 3; task++) {
#pragma omp task
        run_shapes();
    }
#pragma omp task final(1)
    run_shapes();
}

CASE(plain_threads) {
    pthread_t threads[3];
    run_shapes();
    for (int index = 0; index < 3; index++)
        pthread_create(&threads[index], NULL, run_in_thread, NULL);
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
}

CASE(after_a_hard_pause) {
    is_deferral_tested = 0;
    run_in_parallel(2);
    CHECK_EQ(omp_pause_resource(omp_pause_hard, omp_get_initial_device()), 0);
    run_in_parallel(2);
    is_deferral_tested = 1;
}

CASE(sizes_meant_for_a_gpu) {
    int thread_count = 0, thread_limit = 0;
#pragma omp target parallel num_threads(32768) map(tofrom : thread_count, thread_limit)
    if (omp_get_thread_num() == 1)
        thread_count = omp_get_num_threads(), thread_limit = omp_get_thread_limit();
    CHECK(thread_count >= 256 && thread_count < 32768);
    CHECK_EQ(thread_count, thread_limit);
}

#if __clang_major__ >= 18
CASE(thread_limit_of_the_target_construct) {
    int thread_count = 0, thread_limit = 0;
#pragma omp target thread_limit(2) map(tofrom : thread_count, thread_limit)
    {
        thread_count = count_threads(5, 1);
#pragma omp parallel
        if (omp_get_thread_num() == 1)
            thread_limit = omp_get_thread_limit();
    }
    CHECK(thread_count == 2 && thread_limit == 2);
}
#endif
