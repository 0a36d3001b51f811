// Prints "region calls allocations": the driver calls that each kind of region makes after a warm-up. With an argument,
// skips the regions with rows, since LLVM libomptarget never unmaps a mapper's array and then crashes.
#include "simulator.h"
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: wrong result\n", __LINE__), exit(1)))

enum { WARM_UP_RUNS = 3, MEASURED_RUNS = 5, TOTAL_RUNS = WARM_UP_RUNS + MEASURED_RUNS, MAX_ROWS = 2048 };


// Prints the maximum counts over the measured runs.
static void measure_region(const char *name, void (*region)(void)) {
    long max_calls = 0, max_allocations = 0;
    for (int run = 0; run < TOTAL_RUNS; run++) {
        long calls = -count_driver_calls(), allocations = -count_device_allocations();
        region();
        calls += count_driver_calls(), allocations += count_device_allocations();
        if (run >= WARM_UP_RUNS && calls > max_calls)
            max_calls = calls;
        if (run >= WARM_UP_RUNS && allocations > max_allocations)
            max_allocations = allocations;
    }
    printf("%s %ld %ld\n", name, max_calls, max_allocations);
}

static double ones[64], sums[64], grid[MAX_ROWS][16];
static int row_count;

static void run_empty(void) {
#pragma omp target
    {}
}

static void run_present(void) {
#pragma omp target
    sums[0] += ones[1];
}

static void run_scalars(void) {
    struct {
        long step[12];
    } increments = {{1, 2, 3}};
    long a = 10, b = 20, c = 30;
#pragma omp target map(tofrom : a, b, c) firstprivate(increments)
    a += increments.step[0], b += increments.step[1], c += increments.step[2];
    REQUIRE(a == 11 && b == 22 && c == 33);
}

static void run_reduction(void) {
    double sum = 1, doubled = 2;
#pragma omp target teams distribute parallel for reduction(+ : sum, doubled)
    for (int i = 0; i < 64; i++)
        sum += i, doubled += 2 * i;
    REQUIRE(sum == 2017 && doubled == 4034);
}

static void run_temporary(void) {
    double values[5000] = {7};
#pragma omp target map(tofrom : values)
    values[4999] = values[0];
    REQUIRE(values[4999] == 7);
}

static void run_pointer_struct(void) {
    double x[64] = {2}, y[64] = {3}, z[64] = {0};
    struct {
        int length;
        double *x, *y, *z;
    } s = {64, x, y, z};
#pragma omp target map(tofrom : s, s.x[0 : 64], s.y[0 : 64], s.z[0 : 64])
    s.z[s.length - 1] = s.x[0] * s.y[0];
    REQUIRE(z[63] == 6 && s.z == z);
}

static void run_strided_update(void) {
    grid[row_count - 1][5] += 1;
#pragma omp target update to(grid[0 : row_count][5 : 1])
}

static void run_memcpy_rect(void) {
    int device = omp_get_default_device();
    size_t volume[] = {row_count, 2}, origin[] = {0, 0}, shape[] = {MAX_ROWS, 16};
    REQUIRE(!omp_target_memcpy_rect(omp_get_mapped_ptr(grid, device), grid, sizeof(double), 2, volume, origin, origin,
                                    shape, shape, device, omp_get_initial_device()));
}

typedef struct {
    int length;
    double *data;
} Row;
#pragma omp declare mapper(Row row) map(row, row.data[0 : row.length])

// The total size of the rows is independent of row_count.
static void run_mapper(void) {
    static double storage[4 * MAX_ROWS];
    static Row rows[MAX_ROWS];
    int count = row_count, pitch = 4 * MAX_ROWS / count;
    for (int i = 0; i < count; i++)
        rows[i] = (Row){pitch / 2, storage + i * pitch};
    rows[count - 1].data[1] = 4;
#pragma omp target map(tofrom : rows[0 : count])
    rows[count - 1].data[1] += 1;
    REQUIRE(rows[count - 1].data[1] == 5);
}

int main(int argc, char **argv) {
    ones[1] = 1;
    measure_region("empty", run_empty);
#pragma omp target data map(to : ones) map(tofrom : sums)
    measure_region("present", run_present);
    REQUIRE(sums[0] == TOTAL_RUNS);
    measure_region("scalars", run_scalars);
    measure_region("reduction", run_reduction);
    measure_region("temporary", run_temporary);
    measure_region("pointer_struct", run_pointer_struct);
    if (argc > 1)
        return 0;
    for (int many = 0; many < 2; many++) {
        row_count = many ? MAX_ROWS : 16;
#pragma omp target data map(tofrom : grid)
        {
            measure_region(many ? "strided_update_many" : "strided_update_few", run_strided_update);
            measure_region(many ? "memcpy_rect_many" : "memcpy_rect_few", run_memcpy_rect);
        }
        REQUIRE(grid[row_count - 1][5] == TOTAL_RUNS);
        measure_region(many ? "mapper_many" : "mapper_few", run_mapper);
    }
}
