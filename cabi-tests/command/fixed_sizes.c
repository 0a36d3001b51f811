// A region whose clauses fix its sizes, and that changes 8 bytes of 3.2 MB.
#include <stdlib.h>

enum { ELEMENT_COUNT = 400000 };

int main(void) {
    double *inputs = calloc(ELEMENT_COUNT, sizeof *inputs), sum = 0;
#pragma omp target teams distribute parallel for num_teams(1) thread_limit(1) reduction(+ : sum) \
        map(to : inputs[0 : ELEMENT_COUNT])
    for (int i = 0; i < ELEMENT_COUNT; i++) sum += inputs[i];
    free(inputs);
    return sum != 0;
}
