// One executable with NVIDIA, AMD and CPU images runs on all three kinds of device.
#include "cases.h"
#include "simulator.h"

enum { CPU_DEVICES = 4 };

static long count_calls_to(const char *library, const char *name) {
    __typeof__(offramp_sim_count_calls) *calls = find_symbol(library, "offramp_sim_count_calls");
    return calls ? calls(name) : 0;
}

CASE(a_value_passes_through_every_device) {
    int devices = omp_get_num_devices(), previous_device = omp_get_initial_device(), value = 0, *previous = &value;
    CHECK_EQ(devices, CPU_DEVICES + 2);
    for (int device = 0; device < devices; device++) {
        int *block = omp_target_alloc(sizeof value, device);
        CHECK_EQ(omp_target_memcpy(block, previous, sizeof value, 0, 0, device, previous_device), 0);
#pragma omp target device(device) is_device_ptr(block)
        *block += !omp_is_initial_device();
        if (previous != &value)
            omp_target_free(previous, previous_device);
        previous = block, previous_device = device;
    }
    CHECK_EQ(omp_target_memcpy(&value, previous, sizeof value, 0, 0, omp_get_initial_device(), previous_device), 0);
    CHECK_EQ(value, devices);
    CHECK_EQ(count_calls_to(CUDA_LIBRARY, "cuLaunchKernel"), 1);
    CHECK_EQ(count_calls_to(HIP_LIBRARY, "hipModuleLaunchKernel"), 1);
}
