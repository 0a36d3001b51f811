// Host tasks in a library that has no device code, for clang's ABI and for GCC's.
#include <unistd.h>

int read_in_task(int *value) {
    int result = -1;
#pragma omp task depend(in : value[0]) shared(result)
    result = *value;
#pragma omp taskwait depend(inout : value[0])
    return result;
}

int read_after_taskwait(int *value) {
#pragma omp taskwait depend(in : value[0])
    return *value;
}

void increment_in_slow_task(int *value) {
#pragma omp task depend(inout : value[0])
    usleep(20000), ++*value;
}

void call_in_taskgroup(void (*function)(int *), int *argument) {
#pragma omp taskgroup
    function(argument);
}
