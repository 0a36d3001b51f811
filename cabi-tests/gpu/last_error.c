// The runtime's own HIP queries can fail, and must not change the last error that the program reads.
#include "cases.h"
#include "simulator.h"

enum { INVALID_DEVICE = 101 };

static int get_last_error(void) { return ((int (*)(void))find_driver_symbol("hipGetLastError"))(); }

// Large enough that the runtime queries whether it is pinned.
static void map_pageable_memory(void) {
    static char large[4 << 20];
#pragma omp target map(large)
    large[0]++;
}

CASE(internal_query_does_not_set_the_last_error) {
    map_pageable_memory();
    CHECK(SIM(count_calls)("hipHostGetDevicePointer") > 0);
    CHECK_EQ(get_last_error(), 0);
}

CASE(program_error_is_preserved) {
    CHECK_EQ(((int (*)(int))find_driver_symbol("hipSetDevice"))(99), INVALID_DEVICE);
    map_pageable_memory();
    CHECK_EQ(get_last_error(), INVALID_DEVICE);
}
