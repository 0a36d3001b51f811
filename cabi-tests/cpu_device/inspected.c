// A program for debuggers, profilers and memory checkers. Its argument selects what it does.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#pragma omp declare target
__attribute__((noinline)) static double iterate_value(double value, long iteration_count, int should_crash) {
    if (should_crash)
        *(volatile int *)8 = 1;
    for (long index = 0; index < iteration_count; index++)
        value = value * 0.5 + 1;
    return value;
}
#pragma omp end declare target

static void increment_values(int length, int overrun) {
    int *values = calloc(length, sizeof *values);
    for (int repeat = 0; repeat < 3; repeat++) {
#pragma omp target map(tofrom : values[0 : length])
        for (int index = length - 100; index < length + overrun; index++)
            values[index]++;
    }
    free(values);
}

static void *increment_without_races(void *unused) {
    increment_values(1000, 0);
    increment_values(2 << 20, 0);
    return NULL;
}

int main(int argument_count, char **arguments) {
    if (strcmp(arguments[1], "overrun") == 0) {
        increment_values(1001, 1);
    } else if (strcmp(arguments[1], "threads") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, increment_without_races, NULL);
        increment_without_races(NULL);
        pthread_join(thread, NULL);
    } else {
        double value = argument_count;
        int should_crash = strcmp(arguments[1], "crash") == 0;
#pragma omp target map(tofrom : value)
        value = iterate_value(value, 100000000, should_crash);
        return value != 2;
    }
}
