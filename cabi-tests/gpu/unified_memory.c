// With unified shared memory, a kernel accesses the host's storage.
#include "cases.h"
#include <omp.h>

#pragma omp requires unified_shared_memory

#pragma omp begin declare target
int shared_global = 1;
#pragma omp end declare target

CASE(kernels_use_host_storage) {
    int *unmapped = malloc(sizeof *unmapped), mapped = 2, on_host = 1;
    *unmapped = 3;
    shared_global = 4;
#pragma omp target map(to : mapped) map(from : on_host)
    on_host = omp_is_initial_device(), mapped *= 10, *unmapped *= 10, shared_global *= 10;
    CHECK(!on_host);
    CHECK_EQ(mapped, 20);
    CHECK_EQ(*unmapped, 30);
    CHECK_EQ(shared_global, 40);
    free(unmapped);
}
