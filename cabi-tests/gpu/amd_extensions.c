// The routines that code from AMD's compilers calls. They are weak, since LLVM's library lacks them.
#include "cases.h"
#include <omp.h>

#pragma omp requires unified_shared_memory

__attribute__((weak)) int ompx_get_team_procs(int device);
__attribute__((weak)) void *llvm_omp_target_alloc_multi_devices(size_t size, int device_count, int devices[]);
__attribute__((weak)) void omp_register_coarse_grain_mem(void *pointer, size_t size, int set_attribute);
__attribute__((weak)) int omp_is_coarse_grain_mem_region(void *pointer, size_t size);
__attribute__((weak)) int libomptarget_ompt_start_trace(int device, void *request, void *complete);

CASE(team_procs_are_the_compute_units) { CHECK_EQ(ompx_get_team_procs(0), 110); }

CASE(memory_is_shared_by_several_devices) {
    int devices[] = {0, 1}, *value = llvm_omp_target_alloc_multi_devices(sizeof *value, 2, devices);
    *value = 0;
    for (int device = 0; device < 2; device++) {
#pragma omp target device(device) is_device_ptr(value)
        ++*value;
    }
    CHECK_EQ(*value, 2);
    omp_target_free(value, 0);
    CHECK(!llvm_omp_target_alloc_multi_devices(8, 0, devices));
}

CASE(registered_memory_is_coarse_grained) {
    static char bytes[8192];
    omp_register_coarse_grain_mem(bytes, 4096, 1);
    CHECK(omp_is_coarse_grain_mem_region(bytes, 4096));
    CHECK(!omp_is_coarse_grain_mem_region(bytes + 4096, 4096));
}

CASE(tracing_is_refused) { CHECK_EQ(libomptarget_ompt_start_trace(0, NULL, NULL), 0); }
