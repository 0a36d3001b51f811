// Calls through function pointers and vtables.
#include "../support/cases.h"
#include "../support/device.h"

// The host and device values differ, which identifies the version of a function that ran.
int origin;
#pragma omp declare target to(origin)

int read_origin() { return origin; }
int double_origin() { return 2 * origin; }
#if __clang_major__ >= 18
#pragma omp declare target to(read_origin, double_origin) indirect
#else
#pragma omp declare target to(read_origin, double_origin)
#endif

#pragma omp begin declare target
struct Shape {
    virtual int count_corners() const { return 0; }
    virtual int count_corners_plus_origin() const { return -1; }
};

struct Square : Shape {
    int count_corners() const override { return 4; }
    int count_corners_plus_origin() const override { return 4 + origin; }
};
#pragma omp end declare target

using Function = int (*)();

static void set_origins() {
    origin = 3;
#pragma omp target update to(origin)
    origin = -100;
}

CASE(function_address_taken_on_the_device) {
    int observed = 0;
    set_origins();
#pragma omp target map(from : observed)
    {
        volatile Function function = double_origin;
        observed = function();
    }
    CHECK_EQ(observed, 6);
}

CASE(virtual_call_on_an_object_made_on_the_device) {
    int observed = 0;
    set_origins();
#pragma omp target map(from : observed)
    {
        Square square;
        Shape *volatile shape = &square;
        observed = shape->count_corners_plus_origin();
    }
    CHECK_EQ(observed, 7);
}

#if __clang_major__ >= 18 && !defined(OMPCC_GPU)
CASE(function_pointer_arguments_reach_device_functions) {
    Function implicit = read_origin, listed = double_origin;
    int observed[2];
    set_origins();
#pragma omp target firstprivate(listed) map(from : observed)
    observed[0] = implicit(), observed[1] = listed();
    CHECK_EQ(observed[0], 3);
    CHECK_EQ(observed[1], 6);
}

CASE(data_that_equals_a_function_address_is_unchanged) {
    const unsigned long address = (unsigned long)read_origin;
    unsigned long scalar = address, keys[4] = {address, address, address, address}, complements[2], fetched = 0;
#pragma omp target map(to : keys) map(from : complements)
    complements[0] = ~scalar, complements[1] = ~keys[0];
    CHECK(~complements[0] == address && ~complements[1] == address);
#pragma omp target data map(tofrom : keys)
    {
        int device = omp_get_default_device();
        omp_target_memcpy(&fetched, omp_get_mapped_ptr(keys, device), 8, 0, 0, omp_get_initial_device(), device);
    }
    CHECK(fetched == address && keys[3] == address);
}
#endif

// Only from 23 does clang look up the device's vtable.
#if __clang_major__ >= 23
#pragma clang diagnostic ignored "-Wopenmp-mapping"

CASE(virtual_call_on_a_mapped_object) {
    Square square;
    Shape *shape = &square;
    int observed[2];
    set_origins();
#pragma omp target map(to : square, shape[0 : 1]) map(from : observed)
    {
        observed[0] = shape->count_corners();
        observed[1] = shape->count_corners_plus_origin();
    }
    CHECK_EQ(observed[0], 4);
    CHECK_EQ(observed[1], 7);
}
#endif

#ifdef OMPCC_GPU
// clang does not insert this call for a function pointer, so the case makes it. Only GPU images have the routine.
extern "C" void *__llvm_omp_indirect_call_lookup(void *);

CASE_IF(host_function_addresses_are_in_the_device_table, !is_simulated_gpu()) {
    void *functions[2] = {(void *)read_origin, (void *)double_origin};
    int observed[2] = {0};
    set_origins();
#pragma omp target map(to : functions) map(tofrom : observed)
    for (int i = 0; i < 2; i++) {
#if defined(__NVPTX__) || defined(__AMDGCN__)
        observed[i] = reinterpret_cast<Function>(__llvm_omp_indirect_call_lookup(functions[i]))();
#else
        observed[i] = functions[i] == nullptr; // never runs, but the host must capture the same variables
#endif
    }
    CHECK_EQ(observed[0], 3);
    CHECK_EQ(observed[1], 6);
}
#endif
