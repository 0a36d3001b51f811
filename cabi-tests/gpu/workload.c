// A workload that uses each kind of driver call, for fault injection.
// Exits with ROUTINE_FAILED when a routine reports an error, and with WRONG_RESULT on an unreported failure.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { WRONG_RESULT = 1, ROUTINE_FAILED = 3, LARGE_COUNT = 3 << 20 };

#define EXPECT(condition) ((condition) ? (void)0 : (printf("wrong result on line %d\n", __LINE__), exit(WRONG_RESULT)))
#define REQUIRE_SUCCESS(succeeded) ((succeeded) ? (void)0 : exit(ROUTINE_FAILED))

#pragma omp begin declare target
int global = 3;
#pragma omp end declare target

static void run_regions(void) {
    int on_host = 1, values[4] = {1, 2, 3, 4};
    long sum = 0;
    struct {
        int *values;
    } container = {values};
    global = 4;
#pragma omp target update to(global)
#pragma omp target map(from : on_host) map(tofrom : container, container.values[0 : 4])
    on_host = omp_is_initial_device(), container.values[3] += global;
    EXPECT(!on_host && values[3] == 8);
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < 100; i++)
        sum += i;
    EXPECT(sum == 4950);
#pragma omp target nowait map(tofrom : sum)
    sum++;
#pragma omp taskwait
    EXPECT(sum == 4951);
}

static void map_large_array(void) {
    int *values = calloc(LARGE_COUNT, sizeof *values);
    values[LARGE_COUNT - 1] = 5;
#pragma omp target map(tofrom : values[0 : LARGE_COUNT])
    values[0] = values[LARGE_COUNT - 1]++;
    EXPECT(values[0] == 5 && values[LARGE_COUNT / 2] == 0 && values[LARGE_COUNT - 1] == 6);
    free(values);
}

static void call_routines(void) {
    int host = omp_get_initial_device(), last = omp_get_num_devices() - 1, in[4][4] = {[2][1] = 9}, out[4][4] = {0};
    size_t volume[] = {3, 2}, origin[] = {0, 0}, shape[] = {4, 4};
    void *first = omp_target_alloc(sizeof in, 0), *second = omp_target_alloc(sizeof in, last);
    REQUIRE_SUCCESS(first && second);
    REQUIRE_SUCCESS(omp_target_memset(first, 0xff, sizeof in, 0));
    REQUIRE_SUCCESS(!omp_target_memcpy_rect(first, in, sizeof(int), 2, volume, origin, origin, shape, shape, 0, host));
    REQUIRE_SUCCESS(!omp_target_memcpy(second, first, sizeof in, 0, 0, last, 0));
    REQUIRE_SUCCESS(!omp_target_memcpy(out, second, sizeof in, 0, 0, host, last));
    EXPECT(out[0][0] == 0 && out[2][1] == 9 && out[3][3] == -1);
    omp_target_free(first, 0);
    omp_target_free(second, last);
}

int main(void) {
    run_regions();
    map_large_array();
    call_routines();
    puts("finished");
}
