// Without PIE, a function's address is a small number that ordinary data can hold too.
#include "cases.h"

int double_value(int x) { return 2 * x; }
#pragma omp declare target to(double_value) indirect

CASE(an_integer_keeps_its_value) {
    int (*function)(int) = double_value, doubled = 0;
    long numbers[1] = {(long)double_value}, sum = 0;
#pragma omp target map(to : numbers) map(from : sum, doubled)
    {
        sum = numbers[0] + 1;
        doubled = function(21);
    }
    CHECK_EQ(sum, (long)double_value + 1);
    CHECK_EQ(doubled, 42);
}
