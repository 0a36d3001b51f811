// With unified shared memory, the host can use the result of omp_target_alloc too. With LLVM libomptarget it cannot.
#include "cases.h"
#include <omp.h>

#pragma omp requires unified_shared_memory

CASE(kernels_use_allocated_memory) {
    int *value = omp_target_alloc(sizeof *value, 0);
    *value = 1;
#pragma omp target is_device_ptr(value)
    *value += !omp_is_initial_device();
    CHECK_EQ(*value, 2);
    omp_target_free(value, 0);
}
