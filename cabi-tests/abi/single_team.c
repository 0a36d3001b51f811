// A teams construct without clauses, on the CPU device. Each case also passes on LLVM libomptarget.
#define _GNU_SOURCE
#include "cases.h"
#include <dlfcn.h>
#include <omp.h>

static int get_setting(const char *name, int default_value) {
    return getenv(name) ? atoi(getenv(name)) : default_value;
}

static int is_llvm_runtime(void) { return !dlsym(RTLD_DEFAULT, "__tgt_get_num_devices"); }

static int get_minimum(int a, int b) { return a < b ? a : b; }

CASE(sizes_follow_the_settings) {
    int teams = 0, threads = 0, level = 0;
#pragma omp target teams map(from : teams, threads, level)
#pragma omp parallel
    if (omp_get_team_num() == 0 && omp_get_thread_num() == 0)
        teams = omp_get_num_teams(), threads = omp_get_num_threads(), level = omp_get_level();
    int expected = get_setting("OMP_TEAMS_THREAD_LIMIT", omp_get_num_procs() / teams ?: 1);
    CHECK_EQ(teams, get_setting("OMP_NUM_TEAMS", 1));
    CHECK_EQ(threads, get_minimum(expected, get_setting("OMP_NUM_THREADS", expected)));
    CHECK_EQ(level, 1);
}

CASE(host_thread_count_does_not_affect_the_team) {
    int before = omp_get_max_threads(), threads[2];
    for (int iteration = 0; iteration < 2; iteration++) {
#pragma omp target teams distribute parallel for map(from : threads[iteration : 1])
        for (int i = 0; i < 1; i++)
            threads[iteration] = omp_get_num_threads();
        omp_set_num_threads(iteration == 0 ? 1 : before);
    }
    CHECK_EQ(threads[1], threads[0]);
}

CASE(a_thread_count_meant_for_a_gpu_is_capped) {
    int threads = 0;
#pragma omp target teams map(from : threads)
#pragma omp parallel num_threads(1024)
    if (omp_get_team_num() == 0 && omp_get_thread_num() == 0)
        threads = omp_get_num_threads();
    CHECK(threads >= 1 && threads <= omp_get_num_procs());
}

CASE(clause_applies_only_to_its_construct) {
    int teams[3];
    for (int iteration = 0; iteration < 3; iteration++) {
        if (iteration == 1) {
#pragma omp target teams num_teams(3) map(from : teams[iteration : 1])
            teams[iteration] = omp_get_num_teams();
        } else {
#pragma omp target teams map(from : teams[iteration : 1])
            teams[iteration] = omp_get_num_teams();
        }
    }
    CHECK(teams[1] == 3 && teams[0] == get_setting("OMP_NUM_TEAMS", 1) && teams[2] == teams[0]);
}

CASE(loops_of_each_width_and_schedule) {
    long a = 0, b = 0, c = 0, d = 0, last = -1, offset = 5;
    unsigned long count = 100;
#pragma omp target teams map(tofrom : a, b, c, d, last) reduction(+ : a, b, c, d)
    {
#pragma omp distribute dist_schedule(static, 7)
        for (int i = 0; i < 100; i++)
            a += i;
#pragma omp distribute parallel for reduction(+ : b) schedule(dynamic, 3)
        for (unsigned i = 0; i < (unsigned)count; i++)
            b += i + offset;
#pragma omp distribute parallel for reduction(+ : c) dist_schedule(static, 16) schedule(static, 3)
        for (long i = 99; i >= 0; i--)
            c += i;
#pragma omp distribute lastprivate(last)
        for (unsigned long i = 0; i < count; i++)
            d += last = i;
    }
    CHECK(a == 4950 && b == 5450 && c == 4950 && d == 4950);
    CHECK_EQ(last, 99);
}

CASE(team_does_not_wait_for_host_tasks) {
    int sum = 0, step = 2;
    omp_event_handle_t event = 0;
#pragma omp task detach(event)
    {}
#pragma omp target teams reduction(+ : sum)
#pragma omp distribute firstprivate(step)
    for (int i = 0; i < 10; i++)
        sum += step;
    omp_fulfill_event(event);
#pragma omp taskwait
    CHECK_EQ(sum, 20);
}

CASE(a_deferred_region_keeps_its_thread_count) {
    int threads = 0;
#pragma omp target map(tofrom : threads) nowait
    {
        threads = -1;
#pragma omp parallel num_threads(3)
#pragma omp single
        threads = omp_get_num_threads();
    }
#pragma omp taskwait
    CHECK(threads == 3 || (is_llvm_runtime() && threads == 1));
}
