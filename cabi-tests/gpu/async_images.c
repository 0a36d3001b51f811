// Runs KERNEL_COUNT regions that download nothing. The macros select what else the image or the program does. It
// imports nothing that could reach a driver, so its waits are counted from the driver's log.

#include <omp.h>
#include <stdio.h>

#ifdef UNIFIED
#pragma omp requires unified_shared_memory
#endif

int main(int argc, char **argv) {
    int *block = omp_target_alloc(sizeof *block, omp_get_default_device()), last = 0;
    for (int i = 0; i < KERNEL_COUNT; i++) {
#pragma omp target is_device_ptr(block)
        {
            *block = i;
#ifdef PRINTF
            if (argc > 1)
                printf("%d\n", i);
#endif

        }
    }
    omp_target_memcpy(&last, block, sizeof last, 0, 0, omp_get_initial_device(), omp_get_default_device());
    return last != KERNEL_COUNT - 1;
}
