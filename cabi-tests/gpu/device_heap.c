// A kernel that calls malloc, which uses a heap whose size the host sets.
#include <stdlib.h>

int main(void) {
    int result = 0;
#pragma omp target map(from : result)
    {
        volatile int *volatile block = malloc(1000 * sizeof *block);
        block[999] = 42;
        result = block[999];
        free((void *)block);
    }
    return result != 42;
}
