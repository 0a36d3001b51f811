// Prints the line of the region that the argument names, and runs it. Each of them faults.
#include <stdio.h>
#include <string.h>

#define PRINT_NEXT_LINE() (printf("%d\n", __LINE__ + 1), fflush(stdout))

int main(int argc, char **argv) {
    volatile int *invalid_pointer = (int *)16;
    int value = 0;
#pragma omp target map(tofrom : value)
    value++;
    if (strcmp(argv[1], "address") == 0) {
        PRINT_NEXT_LINE();
#pragma omp target map(tofrom : value) is_device_ptr(invalid_pointer)
        value = *invalid_pointer;
    } else if (strcmp(argv[1], "trap") == 0) {
        PRINT_NEXT_LINE();
#pragma omp target
        __builtin_trap();
    } else if (strcmp(argv[1], "teams") == 0) {
        PRINT_NEXT_LINE();
#pragma omp target teams distribute parallel for is_device_ptr(invalid_pointer)
        for (int i = 0; i < 1000; i++)
            if (i == 999)
                *invalid_pointer = i;
    } else {
        PRINT_NEXT_LINE();
#pragma omp target nowait is_device_ptr(invalid_pointer)
        *invalid_pointer = 1;
#pragma omp taskwait
    }
    puts("survived");
}
