// Loops that are launched repeatedly: with no clause, with both sizes fixed, and with only the teams fixed.
#include <stdlib.h>

enum { ELEMENT_COUNT = 1 << 20 };
static char values[ELEMENT_COUNT];

static void run_free_loop(void) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < ELEMENT_COUNT; i++)
        values[i]++;
}

static void run_fixed_loop(void) {
#pragma omp target teams distribute parallel for num_teams(7) thread_limit(96)
    for (int i = 0; i < 1000; i++)
        values[i]++;
}

static void run_loop_with_fixed_teams(void) {
#pragma omp target teams distribute parallel for num_teams(9)
    for (int i = 0; i < 2000; i++)
        values[i]++;
}

int main(int argc, char **argv) {
    int iteration_count = atoi(argv[1]);
#pragma omp target data map(values)
    for (int iteration = 0; iteration < iteration_count; iteration++) {
        run_free_loop();
        run_fixed_loop();
        run_loop_with_fixed_teams();
    }
    return values[0] != (char)(3 * iteration_count) || values[ELEMENT_COUNT - 1] != (char)iteration_count;
}
