// Programs that require unified shared memory: kernels use host storage, unless a map says "close".
#pragma omp requires unified_shared_memory

#include "../support/cases.h"
#include "../support/device.h"

int global = 1;
#pragma omp declare target to(global)
int linked[2];
#pragma omp declare target link(linked)

// LLVM libomptarget 19, which some of these programs are linked against, lacks this routine.
#pragma weak omp_target_is_accessible

static int has_pageable_memory_access(void) {
    return omp_target_is_accessible && omp_target_is_accessible(&global, sizeof global, omp_get_default_device());
}

#define UNIFIED_CASE(name) CASE_IF(name, IS_CPU_DEVICE || has_pageable_memory_access())

// Applies everywhere, as the host can always run the region.
CASE(program_starts) {
    int x = 1;
#pragma omp target map(tofrom : x) device(omp_get_initial_device())
    x++;
    CHECK_EQ(x, 2);
}

UNIFIED_CASE(kernel_follows_pointers_that_were_never_mapped) {
    struct node {
        int value;
        struct node *next;
    } third = {3, NULL}, second = {2, &third}, *first = &(struct node){1, &second};
#pragma omp target
    for (struct node *node = first; node; node = node->next)
        node->value *= 10;
    CHECK(first->value == 10 && third.value == 30);
}

UNIFIED_CASE(map_makes_no_copy) {
    int x = 1, on_host = 1;
    uintptr_t address = 0;
#pragma omp target map(to : x) map(from : address, on_host)
    {
        address = (uintptr_t)&x;
        on_host = omp_is_initial_device();
        x = 2;
    }
    CHECK_EQ(address, &x);
    CHECK(x == 2 && !on_host);
}

UNIFIED_CASE(updates_and_exits_change_nothing) {
    int x = 1;
#pragma omp target enter data map(to : x)
    x = 2;
#pragma omp target update from(x)
#pragma omp target exit data map(from : x)
    CHECK_EQ(x, 2);
}

UNIFIED_CASE(use_device_ptr_gives_the_host_address) {
    int a[4] = {0}, *p = a;
#pragma omp target data map(to : p[0 : 4]) use_device_ptr(p)
    CHECK(p == a);
}

UNIFIED_CASE(host_accesses_omp_target_alloc_memory) {
    int *value = omp_target_alloc(sizeof *value, omp_get_default_device());
    *value = 1;
#pragma omp target is_device_ptr(value)
    ++*value;
    CHECK_EQ(*value, 2);
    omp_target_free(value, omp_get_default_device());
}

UNIFIED_CASE(globals_use_host_storage) {
    global = 5;
    linked[1] = 6;
#pragma omp target
    {
        global++;
        linked[1]++;
    }
    CHECK(global == 6 && linked[1] == 7);
}

UNIFIED_CASE(member_pointer_is_unchanged) {
    int a[4] = {0};
    struct {
        int first, *data;
    } s = {1, a};
#pragma omp target map(tofrom : s, s.data[0 : 4])
    fill_sequence(s.data, 4, s.first);
    CHECK(s.data == a && is_sequence(a, 4, 1));
}

UNIFIED_CASE(close_makes_a_copy) {
    int x = 1;
#pragma omp target data map(close, tofrom : x)
    {
#pragma omp target map(tofrom : x)
        x++;
        CHECK_EQ(x, 1);
    }
    CHECK_EQ(x, 2);
}

UNIFIED_CASE(close_pointee_is_not_attached_to_a_host_pointer) {
    int a[4] = {0};
    struct {
        int first, *data;
    } s = {1, a};
#pragma omp target data map(close, to : a)
#pragma omp target data map(to : s.data[0 : 4])
    CHECK(s.data == a);
}

typedef struct {
    int length, *data;
} row;
#pragma omp declare mapper(row r) map(r, r.data[0 : r.length])

UNIFIED_CASE(mapper_components_inherit_close) {
    int a[2] = {0};
    row r = {2, a};
#pragma omp target data map(close, tofrom : r)
    {
#pragma omp target
        r.data[1] = 1;
        CHECK_EQ(a[1], 0);
    }
    CHECK(a[1] == 1 && r.data == a);
}

UNIFIED_CASE(close_section_of_a_mapped_array_gets_no_copy) {
    int storage[64], *values = storage, observed = 0;
    fill_sequence(values, 64, 1000);
#pragma omp target data map(tofrom : values[0 : 64])
    {
#pragma omp target data map(close, alloc : values[16 : 8])
#pragma omp target map(close, alloc : values[16 : 8]) map(from : observed)
        observed = values[16], values[17] = -5;
#pragma omp target map(close, alloc : values[16 : 8])
        values[18] = -6;
    }
    CHECK(observed == 1016 && values[17] == -5 && values[18] == -6);
    // Once the array is unmapped, the section gets a copy of its own again.
#pragma omp target map(close, to : values[16 : 8])
    values[19] = -7;
    CHECK_EQ(values[19], 1019);
}
