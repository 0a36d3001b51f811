// CUDA flushes a kernel's printf output at a synchronization call, but not at a query.
#include "cases.h"
#include "simulator.h"

CASE(region_that_prints_ends_with_synchronization) {
    for (int iteration = 0; iteration < 2; iteration++) {
        long waits = SIM(count_calls)("cuStreamSynchronize");
#pragma omp target
        printf("round %d\n", iteration);
        CHECK(SIM(count_calls)("cuStreamSynchronize") > waits);
    }
}
