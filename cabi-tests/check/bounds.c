// Out-of-bounds accesses, uninitialized bytes and lifetime errors.
#include "variants.h"
#include <signal.h>
#include <sys/mman.h>

CASE(one_past_the_end) {
    int *a = allocate_sequence(N + 1), last = BUG ? N : N - 1;
#pragma omp target map(a[0 : N]) // expect: overrun a[0:N]
    for (int i = 0; i <= last; i++)
        a[i] = 1;
}

CASE(one_before_the_start) {
    int *a = allocate_sequence(N), first = BUG ? 9 : 10;
#pragma omp target map(a[10 : 20]) // expect: overrun a[10:20]
    a[first] = 1;
}

CASE(half_is_mapped) {
    int n = 1 << 18, *a = allocate_sequence(n), mapped = BUG ? n / 2 : n;
#pragma omp target teams distribute parallel for map(from : a[0 : mapped]) // expect: overrun a[0:mapped]
    for (int i = 0; i < n; i++)
        a[i] = 1;
}

CASE(overrun_then_a_crash) {
    char *text = calloc(32, 1);
    int end = BUG ? 13 : 12;
#pragma omp target map(text[0 : 13]) // expect: overrun text[0:13]
    text[end] = '!';
    if (BUG)
        raise(SIGSEGV);
}

CASE(device_allocation_is_too_short) {
    int *a = omp_target_alloc(BUG ? N : N * sizeof(int), 0);
#pragma omp target is_device_ptr(a) device(0) // expect: overrun -
    for (int i = 0; i < N; i++)
        a[i] = i;
    omp_target_free(a, 0);
}

CASE(last_element_is_never_written) {
    int a[N], end = BUG ? N - 1 : N;
#pragma omp target map(from : a) // expect: uninitialized-copy a
    for (int i = 0; i < end; i++)
        a[i] = i;
    CHECK_EQ(a[N - 1], N - 1);
}

CASE(every_other_element_is_never_written) {
    int *a = allocate_sequence(N), step = BUG ? 2 : 1;
#pragma omp target map(from : a[0 : N]) // expect: uninitialized-copy a[0:N]
    for (int i = 0; i < N; i += step)
        a[i] = i;
    CHECK_EQ(a[5], 5);
}

CASE(flag_is_written_only_when_found) {
    int found = 0, condition = BUG ? -1 : 1;
#pragma omp target map(from : found) // expect: uninitialized-copy found
    if (condition > 0)
        found = 1;
    CHECK_EQ(found, 1);
}

typedef struct { char tag; double weight; int count; } padded;

CASE(member_is_never_written_beside_padding) {
    padded items[10];
    int has_bug = BUG;
#pragma omp target map(from : items) // expect: uninitialized-copy items
    for (int i = 0; i < 10; i++) {
        items[i].tag = 'a', items[i].weight = i;
        if (!has_bug)
            items[i].count = i;
    }
    CHECK_EQ(items[3].count, 3);
}

CASE(allocated_but_never_copied_in) {
    int *a = allocate_sequence(N), sum = 0;
#pragma omp target data map(alloc : a[0 : N])
    {
#pragma omp target update to(a[0 : N]) if (!BUG)
#pragma omp target map(sum) // expect: uninitialized-read a[0:N]
        for (int i = 0; i < N; i++)
            sum += a[i];
    }
}

CASE(accumulated_into_from) {
    double total = 0;
#pragma omp target data map(from : total)
    {
#pragma omp target update to(total) if (!BUG)
#pragma omp target map(total) // expect: uninitialized-read total
        total += 2;
#pragma omp target map(total)
        total = 2;
    }
}

CASE(freed_while_mapped) {
    int *a = allocate_sequence(N);
#pragma omp target enter data map(to : a[100 : 10]) // expect: freed-while-mapped a[100:10]
#pragma omp target exit data map(delete : a[100 : 10]) if (!BUG)
    free(a);
}

CASE(reallocated_while_mapped) {
    int *a = allocate_sequence(N);
#pragma omp target enter data map(to : a[0 : N]) // expect: freed-while-mapped a[0:N]
#pragma omp target enter data map(to : a[0 : N]) if (BUG)
#pragma omp target exit data map(release : a[0 : N])
    free(realloc(a, 1 << 20));
}

CASE(unmapped_from_the_host_while_mapped) {
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#pragma omp target enter data map(to : pages[0 : 8192]) // expect: freed-while-mapped pages[0:8192]
#pragma omp target exit data map(release : pages[0 : 8192]) if (!BUG)
    munmap(pages, 8192);
}

CASE(still_mapped_at_exit) {
    static int table[4];
#pragma omp target enter data map(to : table) // note: mapped-at-exit table
#pragma omp target exit data map(release : table) if (!BUG)
}

CASE(results_are_dropped) {
    int *a = allocate_sequence(N);
#pragma omp target data map(a[0 : N]) if (!BUG)
#pragma omp target map(to : a[0 : N]) // note: dropped-results a[0:N]
    a[4] = 0;
}

#ifdef OMPCC_GPU
typedef double widest_float;
#else
typedef long double widest_float;
#endif

CASE(padding_and_bit_fields_are_not_reported) {
    struct { _Alignas(64) int a; unsigned low : 3, high : 9; widest_float wide; union { char c; long l; } u; } record;
    padded one, *many = malloc(50 * sizeof *many);
#pragma omp target map(from : record, one, many[0 : 50])
    {
        record.a = record.low = 1, record.high = 2, record.wide = 3, record.u.c = 4;
        one.tag = 1, one.weight = 2, one.count = 3;
        for (int i = 0; i < 50; i++)
            many[i] = one;
    }
    CHECK(record.low == 1 && record.high == 2 && many[49].count == 3);
}

CASE(uninitialized_host_bytes_make_a_round_trip) {
    int *a = malloc(N * sizeof *a);
#pragma omp target map(a[0 : N])
    a[0] = 1;
    free(a);
}

CASE(more_mappings_than_memory_areas) {
    enum { MAPPING_COUNT = 40000 };
    int *a = allocate_sequence(MAPPING_COUNT), last = 0;
    for (int i = 0; i < MAPPING_COUNT; i++) {
#pragma omp target enter data map(to : a[i : 1])
    }
#pragma omp target map(a[MAPPING_COUNT - 1 : 1], last)
    last = a[MAPPING_COUNT - 1];
    for (int i = 0; i < MAPPING_COUNT; i++) {
#pragma omp target exit data map(release : a[i : 1])
    }
    CHECK_EQ(last, MAPPING_COUNT - 1);
}

CASE(a_byte_takes_every_value) {
    for (int value = 0; value < 256; value++) {
        unsigned char byte;
#pragma omp target map(from : byte)
        byte = value;
        CHECK_EQ(byte, value);
    }
}

CASE(a_byte_is_never_written) {
    char found = 0;
    int condition = !BUG;
#pragma omp target map(from : found) // expect: uninitialized-copy found
    if (condition)
        found = 1;
    CHECK_EQ(found, 1);
}
