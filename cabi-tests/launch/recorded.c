// Regions to record: they follow pointers inside mapped data, and use a global, a private copy and an allocation.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 1000 };

typedef struct {
    long *values;
    int size;
} Vector;

#pragma omp begin declare target
long steps;
const long ONES[2] = {1, 1};
#pragma omp end declare target

static void run_step(Vector *vector, long *counter) {
    long weights[3] = {1, 2, 3}, sum = 0, *ticks = omp_target_alloc(sizeof *ticks, 0);
    omp_target_memcpy(ticks, &weights[2], sizeof *ticks, 0, 0, 0, omp_get_initial_device());
#pragma omp target teams distribute parallel for firstprivate(weights) is_device_ptr(ticks) reduction(+ : sum)
    for (int i = 0; i < SIZE; i++) {
        sum += vector->values[i] += weights[i % 3] * *ticks * ONES[i % 2];
        if (i == 0)
            *counter += 1 + steps;
    }
    omp_target_free(ticks, 0);
    printf("%ld\n", sum);
}

static void count_teams(void) {
    int teams = 0;
#pragma omp target teams map(tofrom : teams)
    if (omp_get_team_num() == 0)
        teams = omp_get_num_teams();
}

static void crash_in_kernel(void) {
#pragma omp target
    __builtin_trap();
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "crash"))
        crash_in_kernel();
    Vector vector = {calloc(SIZE, sizeof(long)), SIZE};
#pragma omp target data map(vector, vector.values[0 : SIZE])
    for (int iteration = 0; iteration < 3; iteration++)
        run_step(&vector, &steps);
    count_teams();
    return argc > 1 ? atoi(argv[1]) : 0;
}
