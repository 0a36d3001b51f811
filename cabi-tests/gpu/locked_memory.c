// Memory that llvm_omp_target_lock_mem has pinned.
#include "cases.h"
#include "simulator.h"
#include <sys/mman.h>

void *llvm_omp_target_lock_mem(void *pointer, size_t size, int device);
void llvm_omp_target_unlock_mem(void *pointer, int device);

enum { SIZE = 32 << 20 };

static char *map_pages(void) { return mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0); }

CASE(kernels_use_the_returned_address) {
    char *host = map_pages(), *device = llvm_omp_target_lock_mem(host, SIZE, 0);
    if (is_simulated())
        CHECK_EQ(device != host, find_driver_symbol("hipInit") != NULL);
#pragma omp target is_device_ptr(device)
    device[SIZE - 1] = 7;
    CHECK_EQ(host[SIZE - 1], 7);
    // LLVM 19's library, which the program is linked against, lacks this routine.
    CHECK(((__typeof__(omp_target_is_accessible) *)dlsym(NULL, "omp_target_is_accessible"))(host, SIZE, 0));
    llvm_omp_target_unlock_mem(host, 0);
}

static long count_uploads(void) {
    return SIM(count_calls)("cuMemcpyHtoDAsync_v2") + SIM(count_calls)("hipMemcpyHtoDAsync");
}

// A staged copy takes one call for each chunk.
CASE_IF(copies_are_direct, is_simulated()) {
    char *host = map_pages();
    llvm_omp_target_lock_mem(host, SIZE, 0);
#pragma omp target
    {}
    long initial_count = count_uploads();
#pragma omp target map(tofrom : host[0 : SIZE])
    host[SIZE - 1] = 7;
    CHECK_EQ(host[SIZE - 1], 7);
    CHECK_EQ(count_uploads() - initial_count, 1);
    llvm_omp_target_unlock_mem(host, 0);
}
