// On an APU, maps use the host's storage although the program does not require unified shared memory. Prints whether
// they did; the results are the same either way.
#include "cases.h"
#include "simulator.h"

enum { COUNT = 1 << 22 };

#pragma omp begin declare target
int device_global = 1, *device_pointer;
#pragma omp end declare target

CASE(mapped_arrays) {
    int *values = calloc(COUNT, sizeof *values);
#pragma omp target
    {}
    long initial_bytes = SIM(get_live_bytes)("device");
#pragma omp target data map(tofrom : values[0 : COUNT])
    {
        int is_shared = omp_get_mapped_ptr(values, 0) == values;
        CHECK(omp_target_is_present(values, 0));
        CHECK_EQ(SIM(get_live_bytes)("device") - initial_bytes < COUNT, is_shared);
        puts(is_shared ? "shared" : "copied");
#pragma omp target
        values[COUNT - 1] = 7;
    }
    CHECK_EQ(values[COUNT - 1], 7);
    free(values);
}

CASE(declare_target_variables_keep_their_own_storage) {
    int seen = 0;
    device_global = 2;
#pragma omp target map(from : seen)
    seen = device_global++;
    CHECK_EQ(seen, 1);
    device_global = 5;
#pragma omp target update from(device_global)
    CHECK_EQ(device_global, 2);
}

#pragma omp begin declare target
__attribute__((noinline)) static void increment_last(void) { device_pointer[3]++; }
#pragma omp end declare target

CASE(declare_target_pointers_are_attached) {
    int values[2][4] = {{0, 0, 0, 10}, {0, 0, 0, 20}};
    for (int i = 0; i < 2; i++) {
        device_pointer = values[i];
#pragma omp target data map(tofrom : device_pointer[0 : 4])
#pragma omp target
        increment_last();
    }
    CHECK_EQ(values[0][3], 11);
    CHECK_EQ(values[1][3], 21);
}
