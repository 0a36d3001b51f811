// Sections that do not fit their host allocation, reads just outside a section, and crashes.
#include "variants.h"
#include <signal.h>
#include <sys/mman.h>

typedef struct { int count, *values; } vector;

CASE(section_counts_bytes) {
    int *a = allocate_sequence(N), count = BUG ? N * sizeof *a : N, first = -1;
#pragma omp target map(to : a[0 : count]) map(from : first) // expect: oversized-section a[0:count]
    first = a[0];
    CHECK_EQ(first, 0);
}

CASE(section_is_one_element_too_long) {
    int *a = allocate_sequence(N), count = BUG ? N - 9 : N - 10;
#pragma omp target enter data map(to : a[10 : count]) // expect: oversized-section a[10:count]
#pragma omp target exit data map(release : a[10 : count])
}

static int table[N];

CASE(section_exceeds_a_static_array) {
    int count = BUG ? N + 1 : N, first = -1;
#pragma omp target map(to : table[0 : count]) map(from : first) // expect: oversized-section table[0:count]
    first = table[0];
}

CASE(kernel_reads_one_past_the_end) {
    int *a = allocate_sequence(N + 1), count = BUG ? N : N + 1, sum = 0;
#pragma omp target teams distribute parallel for map(to : a[0 : count]) reduction(+ : sum) // expect: overrun a[0:count]
    for (int i = 0; i < N; i++)
        sum += a[i + 1] - a[i];
    CHECK_EQ(sum, N);
}

CASE(kernel_reads_one_before_the_start) {
    int *a = allocate_sequence(N), first = BUG, sum = 0;
#pragma omp target map(to : a[first : N - first]) map(sum) // expect: overrun a[first:N - first]
    for (int i = 1; i < N; i += 3)
        sum += a[i] ^ a[i - 1];
}

CASE(null_member_is_dereferenced) {
    vector v = {N, BUG ? NULL : allocate_sequence(N)};
    int result = 0, count = BUG ? 0 : N;
#pragma omp target data map(to : v)
#pragma omp target data map(to : v.values[0 : count]) if (!BUG)
#pragma omp target map(from : result) // expect: crash v.values
    result = v.values[5];
}

CASE(member_is_outside_the_mapped_part) {
    vector v = {N, allocate_sequence(N)}, *p = &v;
    int result = 0;
#pragma omp target data map(to : p[0 : 1], p->values[0 : N]) if (!BUG)
#pragma omp target map(to : p->count) map(from : result) // expect: crash p->values
    result = p->count > 0 ? ((volatile vector *)p)->values[5] : 0;
}

CASE(worker_uses_a_wild_index) {
    int *a = allocate_sequence(N);
    long wild_index = BUG ? 1L << 34 : 0;
#pragma omp target parallel num_threads(2) map(a[0 : N]) // expect: crash a[0:N]
    if (omp_get_thread_num() == 1)
        a[wild_index] = 1;
}

CASE(kernel_divides_by_zero) {
    int divisor = !BUG, result = N;
#pragma omp target map(result) // expect: crash -
    result /= divisor;
    CHECK_EQ(result, N);
}

CASE(worker_overflows_its_stack) {
    int has_bug = BUG;
#pragma omp target parallel num_threads(2) // expect: crash -
    for (int i = 0; has_bug && omp_get_thread_num() == 1; i++) {
        volatile char *block = __builtin_alloca(1024);
        block[0] = i;
    }
}

CASE(copy_reads_past_a_memory_mapping) {
    char *pages = mmap(NULL, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int size = BUG ? 2 * 4096 : 4096;
    mprotect(pages + 4096, 4096, PROT_NONE);
#pragma omp target enter data map(to : pages[0 : size]) // expect: crash pages[0:size]
#pragma omp target exit data map(release : pages[0 : size])
}

static char *lazy_page;
static void unprotect_lazy_page(int signal_number) { mprotect(lazy_page, 4096, PROT_READ | PROT_WRITE); }

CASE(program_resolves_a_fault_in_a_copy) {
    char *page = lazy_page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, unprotect_lazy_page);
#pragma omp target map(page[0 : 4096])
    page[1] = 1;
    CHECK_EQ(page[1], 1);
}

CASE(block_that_libc_enlarged_is_mapped) {
    static char text[N] = {[0 ... N - 2] = 'x'};
    size_t capacity = 16;
    char *line = malloc(capacity);
    ssize_t length = getline(&line, &capacity, fmemopen(text, N - 1, "r"));
#pragma omp target map(line[0 : length])
    line[length - 1] = 'y';
    CHECK_EQ(line[N - 2], 'y');
}
