// Host addresses that are passed to a kernel.
#include "variants.h"
#include <stdint.h>

typedef struct { int count, *values; } vector;
typedef struct node { struct node *next; int value; } node;

CASE(argument_is_not_mapped) {
    int *a = allocate_sequence(N), result = 0;
#pragma omp target data map(to : a[0 : N]) if (!BUG)
#pragma omp target map(from : result) // expect: unmapped-access a
    result = a[900];
    CHECK_EQ(result, 900);
}

CASE(two_arguments_are_not_mapped) {
    int *from = allocate_sequence(N), *to = allocate_sequence(N);
#pragma omp target data map(to : from[0 : N]) map(from : to[0 : N]) if (!BUG)
#pragma omp target teams distribute parallel for // expect: unmapped-access from // expect: unmapped-access to
    for (int i = 0; i < N; i++)
        to[i] = from[i] + 1;
    CHECK_EQ(to[5], 6);
}

CASE(member_is_not_mapped) {
    vector v = {N, allocate_sequence(N)};
    int result = 0;
#pragma omp target data map(to : v)
#pragma omp target data map(to : v.values[0 : N]) if (!BUG)
#pragma omp target map(from : result) // expect: unmapped-access v
    result = v.values[v.count - 1];
    CHECK_EQ(result, N - 1);
}

CASE(row_is_mapped_but_not_attached) {
    int *rows[2] = {allocate_sequence(4), allocate_sequence(4)}, *second = rows[1], result = 0;
#pragma omp target data map(to : rows)
#pragma omp target data map(to : rows[0][0 : 4])
#pragma omp target data map(to : rows[1][0 : 4]) if (!BUG)
#pragma omp target data map(to : second[0 : 4])
#pragma omp target map(from : result) // expect: unmapped-access rows
    result = rows[0][1] + rows[1][2];
    CHECK_EQ(result, 3);
}

CASE(list_is_mapped_one_node_deep) {
    node third = {NULL, 3}, second = {&third, 2}, first = {&second, 1};
    int sum = 0;
#pragma omp target data map(to : first)
#pragma omp target data map(to : first.next[0 : 1])
#pragma omp target data map(to : second.next[0 : 1]) if (!BUG)
#pragma omp target map(sum) // expect: unmapped-access first.next[0:1]
    for (node *n = &first; n; n = n->next)
        sum += n->value;
    CHECK_EQ(sum, 6);
}

CASE(private_struct_holds_a_host_pointer) {
    int *a = allocate_sequence(N), result = 0;
#pragma omp target data map(to : a[0 : N])
    {
        vector v = {N, BUG ? a : omp_get_mapped_ptr(a, omp_get_default_device())};
#pragma omp target firstprivate(v) map(from : result) // expect: unmapped-access v
        result = v.values[3];
    }
    CHECK_EQ(result, 3);
}

CASE(string_is_read_by_libc) {
    char *text = strdup("four");
    size_t length = 0;
#pragma omp target data map(to : text[0 : 5]) if (!BUG)
    {
#pragma omp target map(from : length) nowait // expect: unmapped-access text
        length = strlen(text);
#pragma omp taskwait
    }
    CHECK_EQ(length, 4);
}

CASE(pointers_are_only_compared_and_copied) {
    int *a = allocate_sequence(N), *end = a + N, *copy = NULL, same = 0;
    uintptr_t number = (uintptr_t)a, hash = 0;
    vector v = {N, a};
#pragma omp target map(v) map(from : copy, same, hash)
    {
        same = (uintptr_t)v.values == number && end - a == v.count;
        hash = number * 31 >> 7;
        copy = v.values;
        printf("once\n");
    }
    CHECK(same && copy == a && v.values == a && hash == number * 31 >> 7);
}

CASE(device_and_shared_memory_are_dereferenced) {
    int device = omp_get_default_device(), result = 0;
    void *llvm_omp_target_alloc_shared(size_t, int);
    int *plain = omp_target_alloc(sizeof(int), device), *shared = llvm_omp_target_alloc_shared(sizeof(int), device);
    *shared = 4;
#pragma omp target is_device_ptr(plain, shared)
    *plain = *shared;
    omp_target_memcpy(&result, plain, sizeof result, 0, 0, omp_get_initial_device(), device);
    CHECK_EQ(result, 4);
}

CASE(memory_allocated_by_a_kernel_is_dereferenced) {
    vector v = {0, NULL};
#pragma omp target map(v)
    v.values = calloc(4, sizeof(int));
#pragma omp target map(v)
    v.count = ++v.values[2];
    CHECK_EQ(v.count, 1);
}

CASE(accessible_host_memory_is_dereferenced) {
#if __clang_major__ >= 22
    int *a = allocate_sequence(N), result = 0;
    CHECK(omp_target_is_accessible(a, N * sizeof *a, omp_get_default_device()));
#pragma omp target map(from : result)
    result = a[5];
    CHECK_EQ(result, 5);
#else
#pragma omp target
    {}
#endif
}
