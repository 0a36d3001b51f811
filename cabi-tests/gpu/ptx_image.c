// Registers PTX text and launches its kernel. With HOST_BUILD defined, compiles to the kernel's host build.
#include "registration.h"

#ifdef HOST_BUILD
long __omp_offloading_factor = 3;

void __omp_offloading_scale(void *launch_environment, long *value) { *value *= __omp_offloading_factor; }
#else
static const char PTX[] = ".version 7.0\n.target sm_80\n.address_size 64\n"
                          ".visible .global .align 8 .u64 __omp_offloading_factor = 3;\n"
                          ".visible .entry __omp_offloading_scale(.param .u64 environment, .param .u64 value) {\n"
                          "  .reg .b64 %rd<4>;\n"
                          "  ld.param.u64 %rd1, [value];\n"
                          "  ld.u64 %rd2, [%rd1];\n"
                          "  ld.global.u64 %rd3, [__omp_offloading_factor];\n"
                          "  mul.lo.s64 %rd2, %rd2, %rd3;\n"
                          "  st.u64 [%rd1], %rd2;\n"
                          "  ret;\n"
                          "}\n";

static const char key;
static const Entry entry = {&key, "__omp_offloading_scale"};
static const Image image = {PTX, PTX + sizeof PTX, &entry, &entry + 1};
static const Descriptor descriptor = {1, &image, &entry, &entry + 1};

// With an argument the launch is cooperative.
int main(int argc, char **argv) {
    long value = 14;
    void *address = &value;
    int64_t size = sizeof value, type = TO_FROM_PARAMETER;
    KernelArguments arguments = {3, 1, &address, &address, &size, &type, .teams = {1}, .threads = {1}};
    arguments.flags = argc > 1 ? COOPERATIVE : 0;
    __tgt_register_lib(&descriptor);
    return __tgt_target_kernel(0, 0, 1, 1, &key, &arguments) || value != 42;
}
#endif
