// The constructor of a device object allocates, so the heap must be set up before it runs.
#include <cstdlib>
#include <omp.h>

#pragma omp begin declare target
#ifdef __AMDGCN__
static void require_heap() {}
#else
// The host build's malloc is the C library's, so this faults where the device library's would. The pool is defined in
// assembly to keep it out of the program's offload entries.
__attribute__((noinline)) static void require_heap() {
    void *start;
    asm volatile(".pushsection .bss\n.balign 8\n__omp_rtl_device_memory_pool: .zero 16\n"
                 ".size __omp_rtl_device_memory_pool, 16\n.popsection\n"
                 "mov __omp_rtl_device_memory_pool(%%rip), %0"
                 : "=r"(start));
    if (!omp_is_initial_device() && !start)
        __builtin_trap();
}
#endif

struct Owner {
    volatile int *volatile value;
    Owner() {
        require_heap();
        value = static_cast<int *>(std::malloc(sizeof(int)));
        *value = 42;
    }
} owner;
#pragma omp end declare target

int main() {
    int result = 0;
#pragma omp target map(from : result)
    result = *owner.value;
    return result != 42;
}
