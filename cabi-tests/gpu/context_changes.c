// The program chooses its own CUDA context or HIP device between regions. Regions still run, and keep that choice.
#include "cases.h"
#include "simulator.h"

#define CALL_DRIVER(name, first, ...)                                                                                  \
    CHECK_EQ(((int (*)(__typeof__(first), ...))find_driver_symbol(name))(first, ##__VA_ARGS__), 0)

#pragma omp begin declare target
int region_count;
#pragma omp end declare target

static int is_cuda(void) { return find_driver_symbol("cuCtxGetCurrent") != NULL; }

// Covers launches, reductions, new allocations, small and large copies, and the helper threads of nowait.
static void run_regions(void) {
    static int expected_count;
    static size_t extra_length;
    for (size_t length = 1; length <= 1 << 22; length *= 2048) {
        size_t count = length + (extra_length += 4096);
        int *values = calloc(count, sizeof *values), on_host = 1;
        long sum = 0;
#pragma omp target map(tofrom : values[0 : count]) map(from : on_host)
        values[count - 1] = ++region_count, on_host = omp_is_initial_device();
        CHECK(!on_host);
        CHECK_EQ(values[count - 1], ++expected_count);
#pragma omp target teams distribute parallel for reduction(+ : sum) map(sum) map(to : values[0 : count]) nowait
        for (size_t i = 0; i < count; i++)
            sum += values[i];
#pragma omp taskwait
        CHECK_EQ(sum, expected_count);
        free(values);
    }
}

static void *get_current_context(void) {
    void *context = NULL;
    CALL_DRIVER("cuCtxGetCurrent", &context);
    return context;
}

CASE_IF(created_context_stays_current, is_cuda()) {
    for (int round = 0; round < 2; round++) {
        void *context;
        CALL_DRIVER("cuCtxCreate_v2", &context, 0, 0);
        run_regions();
        CHECK(get_current_context() == context);
        CALL_DRIVER("cuCtxDestroy_v2", context);
        run_regions();
    }
}

// CUDA libraries that are called after a region rely on this.
CASE_IF(thread_without_a_context_gets_the_primary_one, is_cuda()) {
    void *primary;
    run_regions();
    CALL_DRIVER("cuDevicePrimaryCtxRetain", &primary, 0);
    CALL_DRIVER("cuCtxSetCurrent", NULL);
    run_regions();
    CHECK(get_current_context() == primary);
}

// This is what cudaSetDevice does.
CASE_IF(other_cuda_device_stays_current, is_cuda() && omp_get_num_devices() > 1) {
    void *context;
    run_regions();
    CALL_DRIVER("cuDevicePrimaryCtxRetain", &context, 1);
    CALL_DRIVER("cuCtxSetCurrent", context);
    run_regions();
    CHECK(get_current_context() == context);
}

CASE_IF(other_hip_device_stays_current, !is_cuda() && omp_get_num_devices() > 1) {
    int device = 0;
    CALL_DRIVER("hipSetDevice", 1);
    run_regions();
    CALL_DRIVER("hipGetDevice", &device);
    CHECK_EQ(device, 1);
}
