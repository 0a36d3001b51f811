// Kernel arguments and execution: private copies, teams, threads and reductions.
#include "../support/cases.h"
#include "../support/device.h"

#include <math.h>

CASE(scalars_of_every_width) {
    signed char c = -3;
    short s = -300;
    int i = -70000, correct_count = 0;
    long l = -5000000000;
    float f = 1.5f;
    double d = -2.25;
    _Bool b = 1;
#pragma omp target map(from : correct_count)
    correct_count = (c == -3) + (s == -300) + (i == -70000) + (l == -5000000000) + (f == 1.5f) + (d == -2.25) + b;
    CHECK_EQ(correct_count, 7);
}

#define TIMES_4(X, name) X(name##0) X(name##1) X(name##2) X(name##3)
#define TIMES_16(X, name) TIMES_4(X, name##0) TIMES_4(X, name##1) TIMES_4(X, name##2) TIMES_4(X, name##3)
#define TIMES_64(X, name) TIMES_16(X, name##0) TIMES_16(X, name##1) TIMES_16(X, name##2) TIMES_16(X, name##3)
#define DECLARE(name) long name = next++;
#define COMPARE(name) in_order += name == in_order;

// The kernel gets one argument for each variable that `list` names, and one for the result.
#define CHECK_ARGUMENTS(count, list)                                                                                   \
    long next = 0, in_order = 0;                                                                                       \
    list(DECLARE);                                                                                                     \
    _Pragma("omp target map(tofrom : in_order)") { list(COMPARE) }                                                     \
    CHECK_EQ(in_order, count)

#define LIST_16(X) TIMES_16(X, a)
#define LIST_64(X) TIMES_64(X, a)
#define LIST_260(X) TIMES_64(X, a) TIMES_64(X, b) TIMES_64(X, c) TIMES_64(X, d) TIMES_4(X, e)

CASE(seventeen_arguments) { CHECK_ARGUMENTS(16, LIST_16); }

CASE(sixty_five_arguments) { CHECK_ARGUMENTS(64, LIST_64); }

CASE(hundreds_of_arguments) { CHECK_ARGUMENTS(260, LIST_260); }

CASE(firstprivate_aggregates_are_fresh_copies) {
    int a[3] = {1, 2, 3};
    struct {
        char tag;
        double weight;
    } s = {'x', 0.5};
    for (int iteration = 0; iteration < 2; iteration++) {
        int correct_count = 0;
#pragma omp target firstprivate(a, s) map(from : correct_count)
        {
            correct_count = is_sequence(a, 3, 1) && s.tag == 'x' && s.weight == 0.5;
            a[0] = s.tag = 0;
        }
        CHECK(correct_count);
    }
    CHECK(a[0] == 1 && s.tag == 'x' && !is_present(a));
}

CASE(firstprivate_ignores_a_present_copy) {
    int a[2] = {1, 1}, observed = 0;
#pragma omp target data map(to : a)
    {
        a[1] = 2;
#pragma omp target firstprivate(a) map(from : observed)
        observed = a[1]++;
        CHECK_EQ(observed, 2);
        CHECK_EQ(get_device_int(&a[1]), 1);
    }
}

CASE(firstprivate_larger_than_a_page) {
    int a[3000], correct_count = 0;
    fill_sequence(a, 3000, 0);
#pragma omp target firstprivate(a) map(from : correct_count)
    correct_count = is_sequence(a, 3000, 0);
    CHECK(correct_count);
}

CASE(teams_loop_visits_each_index_once) {
    int trip_counts[] = {0, 1, 31, 32, 33, 1000, 100000, 500001};
    for (int t = 0; t < 8; t++) {
        int n = trip_counts[t], *visits = calloc(n + 1, sizeof(int)), error_count = 0;
#pragma omp target teams distribute parallel for map(tofrom : visits[0 : n + 1])
        for (int i = 0; i < n; i++)
            visits[i]++;
        for (int i = 0; i <= n; i++)
            error_count += visits[i] != (i < n);
        CHECK_EQ(error_count, 0);
        free(visits);
    }
}

CASE(collapsed_loops) {
    int m[30][40];
#pragma omp target teams distribute parallel for collapse(2) map(from : m)
    for (int i = 0; i < 30; i++)
        for (int j = 0; j < 40; j++)
            m[i][j] = i * 40 + j;
    for (int i = 0; i < 30; i++)
        CHECK(is_sequence(m[i], 40, i * 40));
}

CASE(serial_code_between_parallel_regions) {
    int m[8][50];
#pragma omp target teams distribute map(from : m)
    for (int i = 0; i < 8; i++) {
        int first = i * 50;
#pragma omp parallel for
        for (int j = 0; j < 50; j++)
            m[i][j] = first;
        m[i][0] += 1000;
#pragma omp parallel for
        for (int j = 0; j < 50; j++)
            m[i][j] += j;
    }
    for (int i = 0; i < 8; i++)
        CHECK(m[i][0] == i * 50 + 1000 && is_sequence(&m[i][1], 49, i * 50 + 1));
}

CASE(clauses_bound_teams_and_threads) {
    int teams = 0, threads = 0;
#pragma omp target teams num_teams(2) thread_limit(3) map(tofrom : teams, threads)
#pragma omp parallel
    if (omp_get_team_num() == 0 && omp_get_thread_num() == 0) {
        teams = omp_get_num_teams();
        threads = omp_get_num_threads();
    }
    CHECK_EQ(teams, 2);
    CHECK(threads >= 1 && threads <= 3);
}

CASE(region_without_teams_runs_once) {
    int runs = 0;
#pragma omp target map(tofrom : runs)
#pragma omp atomic
    runs++;
    CHECK_EQ(runs, 1);
}

CASE(teams_reduction_repeated) {
    for (int n = 1; n <= 100000; n *= 10) {
        long sum = 7;
#pragma omp target teams distribute parallel for reduction(+ : sum)
        for (int i = 1; i <= n; i++)
            sum += i;
        CHECK_EQ(sum, 7 + (long)n * (n + 1) / 2);
    }
}

CASE(several_reductions_at_once) {
    double sum = 0, product = 1;
    int largest = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) reduction(* : product) reduction(max : largest)
    for (int i = 0; i < 10000; i++) {
        sum += 0.5;
        product *= i % 1000 ? 1 : 2;
        largest = i > largest ? i : largest;
    }
    CHECK(sum == 5000 && product == 1024 && largest == 9999);
}

CASE(math_functions) {
    double angle = 0.5, one = 0;
#pragma omp target map(from : one)
    one = pow(sin(angle), 2) + pow(cos(angle), 2);
    CHECK(fabs(one - 1) < 1e-12);
}

CASE(false_if_clause_runs_on_the_host) {
    int x = 1;
    volatile int offload = 0;
#pragma omp target data map(to : x)
    {
#pragma omp target if (offload) map(tofrom : x)
        x = 2;
        CHECK_EQ(x, 2);
        CHECK_EQ(get_device_int(&x), 1);
    }
}

CASE(regions_from_a_host_parallel_loop) {
    int results[64] = {0}, table[64];
    fill_sequence(table, 64, 0);
#pragma omp parallel for num_threads(4)
    for (int i = 0; i < 64; i++) {
#pragma omp target map(to : table) map(from : results[i : 1])
        results[i] = table[i] + 1;
    }
    CHECK(is_sequence(results, 64, 1));
    CHECK(!is_present(table));
}
