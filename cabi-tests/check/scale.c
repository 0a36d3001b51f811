// A defect that only a check without a time budget is certain to find, and programs with much data.
#include "variants.h"

// The unread elements change at every step, which exhausts the budget for stale bytes.
CASE(one_update_is_missing_late_in_the_run) {
    int *coefficients = allocate_sequence(N), defect_step = BUG ? 1901 : -1;
#pragma omp target data map(to : coefficients[0 : N])
    for (int step = 0; step < 2000; step++) {
        coefficients[N - 1] = coefficients[1] = step + 2;
#pragma omp target update to(coefficients[1 : 1]) if (step != defect_step)
        int value = 0;
#pragma omp target map(from : value) // expect: stale-read coefficients[0:N]
        value = coefficients[1];
    }
}

// The host and device copies fit in 2 GB, but a snapshot does not.
CASE(large_array_stays_mapped) {
    size_t size = 700 << 20;
    char *array = calloc(size, 1);
#pragma omp target data map(alloc : array[0 : size])
#pragma omp target
    array[0] = 1;
}

#define REPEAT_4(macro, prefix) macro(prefix##0) macro(prefix##1) macro(prefix##2) macro(prefix##3)
#define REPEAT_16(macro, prefix)                                                                                       \
    REPEAT_4(macro, prefix##0) REPEAT_4(macro, prefix##1) REPEAT_4(macro, prefix##2) REPEAT_4(macro, prefix##3)
#define DEFINE_VARIABLE(name) int name = 1;
#define DEFINE_16_VARIABLES(prefix) REPEAT_16(DEFINE_VARIABLE, prefix)

#pragma omp declare target
DEFINE_16_VARIABLES(a) DEFINE_16_VARIABLES(b) DEFINE_16_VARIABLES(c) DEFINE_16_VARIABLES(d) DEFINE_16_VARIABLES(e)
#pragma omp end declare target

CASE(one_of_many_variables_changes) {
    int sum = 0;
    for (int step = 0; step < 10; step++) {
        if (step == 7) {
            c21 = 2;
#pragma omp target update to(c21) if (!BUG)
        }
#pragma omp target map(sum) // expect: stale-read c21
        sum += c21;
    }
    CHECK_EQ(sum, 13);
}
