// A running kernel waits for one that has not been launched before, so that launch must not wait for it in turn.
#include <omp.h>

void *llvm_omp_target_alloc_host(size_t size, int device);

int main(void) {
    volatile int *flags = llvm_omp_target_alloc_host(2 * sizeof *flags, 0);
    flags[0] = flags[1] = 0;
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) {
#pragma omp target is_device_ptr(flags)
        for (flags[0] = 1; !flags[1];) {
        }
    } else {
        while (!flags[0]) {
        }
#pragma omp target is_device_ptr(flags)
        flags[1] = 1;
    }
}
