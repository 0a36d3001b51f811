// The compiler maps the pointer members tofrom, although no clause has `from` for them.
#include <stdio.h>
#include <stdlib.h>

enum { ELEMENT_COUNT = 1000 };
struct Table {
    double *weights, *values;
    int element_count;
};

int main(void) {
    struct Table table = {calloc(ELEMENT_COUNT, sizeof(double)), calloc(ELEMENT_COUNT, sizeof(double)), ELEMENT_COUNT};
    double sum = 0;
#pragma omp target map(to : table.element_count) map(to : table.weights[ : ELEMENT_COUNT]) \
        map(to : table.values[ : ELEMENT_COUNT]) map(from : sum)
    {
        sum = 1;
        for (int i = 0; i < table.element_count; i++) sum += table.weights[i] * table.values[i];
    }
    printf("%g\n", sum);
}
