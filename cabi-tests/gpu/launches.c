// Kernels of every mode and size, whose launch dimensions and arguments the test reads from the driver's log.
#include <stdint.h>

static void launch_spmd(long trip_count, long *out) {
#pragma omp target teams distribute parallel for map(tofrom : out[0 : 1])
    for (long i = 0; i < trip_count; i++)
        if (i == trip_count - 1)
            out[0] += 1;
}

static void launch_generic(long trip_count, long *out) {
#pragma omp target teams distribute map(tofrom : out[0 : 1])
    for (long i = 0; i < trip_count; i++)
        if (i == trip_count - 1)
            out[0] += 1;
}

static void launch_with_clauses(long teams, long threads, long *out) {
#pragma omp target teams distribute parallel for num_teams(teams) thread_limit(threads) map(tofrom : out[0 : 1])
    for (long i = 0; i < 5000; i++)
        if (i == 0)
            out[0] += 1;
}

static void launch_without_loops(long *out) {
#pragma omp target map(tofrom : out[0 : 1])
    out[0] += 1;
#pragma omp target teams
    {}
#pragma omp target parallel
    {}
#pragma omp target parallel num_threads(48)
    {}
#pragma omp target teams num_teams(7) thread_limit(64)
    {
#pragma omp parallel
        {}
    }
}

static void launch_reduction(long trip_count, long *out) {
    long sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (long i = 0; i < trip_count; i++)
        sum += 1;
    out[0] += sum == trip_count;
}

// All are eight bytes wide, since the upper bytes of a narrower value are undefined.
static void launch_with_literals(long *out) {
    long negative = -2;
    double half = 0.5;
    uint64_t pattern = 0x0123456789abcdef;
    long *unmapped = (long *)0x1230;
#pragma omp target map(tofrom : out[0 : 1])
    out[0] += negative * half == -1 && pattern % 256 == 0xef && unmapped != 0;
}

int main(void) {
    static const long TRIP_COUNTS[] = {1, 31, 33, 1024, 100000, 204800, 409599, 409600, 3000000};
    long done = 0, expected = 2;
    for (int i = 0; i < 9; i++, expected += 3)
        launch_spmd(TRIP_COUNTS[i], &done), launch_generic(TRIP_COUNTS[i], &done),
            launch_reduction(TRIP_COUNTS[i], &done);
    for (long threads = 1; threads <= 4096; threads *= 8, expected++)
        launch_with_clauses(threads + 2, threads, &done);
    launch_without_loops(&done);
    launch_with_literals(&done);
    return done != expected;
}
