// Programs that use more than one GPU, or only one of several.
#include "cases.h"
#include "device.h"
#include "simulator.h"

#pragma omp begin declare target
int device_global = 5;
#pragma omp end declare target

static int add_on_device(int device, int amount) {
    int result = 0;
#pragma omp target device(device) map(from : result)
    result = device_global += amount;
    return result;
}

CASE_IF(each_device_has_its_own_globals, omp_get_num_devices() > 1) {
    int before[2] = {add_on_device(0, 0), add_on_device(1, 0)};
    for (int iteration = 1; iteration <= 3; iteration++) {
        CHECK_EQ(add_on_device(0, 1), before[0] + iteration);
        CHECK_EQ(add_on_device(1, 100), before[1] + 100 * iteration);
    }
}

CASE_IF(threads_drive_all_devices_at_once, omp_get_num_devices() > 1) {
#pragma omp parallel for num_threads(4)
    for (int task = 0; task < 16; task++) {
        long sum = 0;
#pragma omp target teams distribute parallel for device(task % omp_get_num_devices()) reduction(+ : sum)
        for (int i = 0; i < 100; i++)
            sum += task;
        CHECK_EQ(sum, 100 * task);
    }
}

CASE_IF(copies_pass_between_devices, omp_get_num_devices() > 1) {
    int host = omp_get_initial_device(), last = omp_get_num_devices() - 1;
    for (int count = 4; count <= 1 << 22; count *= 32) {
        size_t size = count * sizeof(int);
        int *values = malloc(size), *first = omp_target_alloc(size, 0), *second = omp_target_alloc(size + 8, last);
        fill_sequence(values, count, count);
        CHECK_EQ(omp_target_memcpy(first, values, size, 0, 0, 0, host), 0);
        CHECK_EQ(omp_target_memcpy(second, first, size, 8, 0, last, 0), 0);
        memset(values, 0, size);
        CHECK_EQ(omp_target_memcpy(values, second, size, 0, 8, host, last), 0);
        CHECK(is_sequence(values, count, count));
        omp_target_free(first, 0), omp_target_free(second, last), free(values);
    }
}

// Changes the current device, like cudaSetDevice or hipSetDevice called by another library.
static void make_current(int ordinal) {
    int (*retain)(void **, int) = find_driver_symbol("cuDevicePrimaryCtxRetain");
    int (*set_context)(void *) = find_driver_symbol("cuCtxSetCurrent"),
                            (*set_device)(int) = find_driver_symbol("hipSetDevice");
    void *context;
    CHECK_EQ(retain ? retain(&context, ordinal) ?: set_context(context) : set_device(ordinal), 0);
}

CASE_IF(another_library_may_change_the_current_device, omp_get_num_devices() > 1 && is_simulated()) {
    int before = add_on_device(0, 0);
    for (size_t count = 1; count <= 1 << 22; count *= 2048) {
        int *values = calloc(count, sizeof *values);
        make_current(1);
#pragma omp target device(0) map(tofrom : values[0 : count])
        values[count - 1] = device_global;
        CHECK_EQ(values[count - 1], before);
        free(values);
    }
}

// EXPECTED_DEVICE_MASK is the bit mask of the physical devices that must be initialized.
CASE_IF(only_the_last_device_is_initialized, getenv("EXPECTED_DEVICE_MASK") != NULL) {
    CHECK_EQ(omp_get_num_devices(), atoi(getenv("EXPECTED_DEVICE_COUNT")));
    CHECK_EQ(SIM(get_initialised_device_mask)(), 0);
    CHECK_EQ(add_on_device(omp_get_num_devices() - 1, 1), 6);
    CHECK_EQ(SIM(get_initialised_device_mask)(), atoi(getenv("EXPECTED_DEVICE_MASK")));
}
