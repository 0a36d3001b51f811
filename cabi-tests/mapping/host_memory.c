// Copies to and from host memory that is read-only or absent. The cases named fatal_* must end with a message.
#include "../support/cases.h"
#include <omp.h>
#include <signal.h>
#include <sys/mman.h>

enum { PAGE_SIZE = 4096, PAGE_INTS = PAGE_SIZE / sizeof(int), LARGE_PAGE_COUNT = 5000 };

static const int table[4][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}};

// Pages that hold ones. Those from `writable_count` on get `protection`, or are unmapped if it is negative.
static int *map_pages(size_t count, size_t writable_count, int protection) {
    int *pages = mmap(NULL, count * PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < count * PAGE_INTS; i++)
        pages[i] = 1;
    void *tail = pages + writable_count * PAGE_INTS;
    size_t tail_size = (count - writable_count) * PAGE_SIZE;
    CHECK_EQ(protection < 0 ? munmap(tail, tail_size) : mprotect(tail, tail_size, protection), 0);
    return pages;
}

static void start_device(void) {
#pragma omp target
    ;
}

CASE(unchanged_constant_table) {
    start_device();
    struct sigaction before, after;
    sigaction(SIGSEGV, NULL, &before);
    int *entries = (int *)table, (*rows)[4] = (int(*)[4])table, sum = 0;
    for (int iteration = 0; iteration < 3; iteration++) {
#pragma omp target map(tofrom : entries[0 : 16], sum)
        sum += entries[5];
    }
#pragma omp target data map(tofrom : rows[0 : 4])
    {
#pragma omp target update from(rows[0 : 2])
#pragma omp target update from(rows[0 : 2][1 : 2])
    }
    CHECK_EQ(sum, 18);
    sigaction(SIGSEGV, NULL, &after);
    CHECK(after.sa_handler == before.sa_handler);
}

CASE(only_the_writable_pages_change) {
    for (int count = 2; count <= LARGE_PAGE_COUNT; count += LARGE_PAGE_COUNT - 2) {
        int *pages = map_pages(count, 1, PROT_READ);
#pragma omp target map(tofrom : pages[3 : count * PAGE_INTS - 3])
        pages[PAGE_INTS - 1] += pages[count * PAGE_INTS - 1];
        CHECK_EQ(pages[PAGE_INTS - 1], 2);
    }
}

CASE(read_only_page_becomes_writable) {
    int *pages = map_pages(1, 0, PROT_READ);
    for (int increment = 0; increment < 2; increment++) {
#pragma omp target map(tofrom : pages[0 : 4])
        pages[0] += increment;
        mprotect(pages, PAGE_SIZE, PROT_READ | PROT_WRITE);
    }
    CHECK_EQ(pages[0], 2);
}

static void make_page_writable(int signal_number, siginfo_t *info, void *context) {
    mprotect((void *)((size_t)info->si_addr & -PAGE_SIZE), PAGE_SIZE, PROT_READ | PROT_WRITE);
}

CASE(write_barrier_of_the_program_runs) {
    start_device();
    int *pages = map_pages(1, 0, PROT_READ);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = make_page_writable, .sa_flags = SA_SIGINFO}, NULL);
#pragma omp target map(tofrom : pages[0 : 4])
    pages[0] = 5;
    CHECK_EQ(pages[0], 5);
}

CASE(fatal_changed_constant_table) {
    int *entries = (int *)table;
#pragma omp target map(tofrom : entries[0 : 16])
    entries[5] = 0;
}

CASE(fatal_strided_update_of_constant_table) {
    int(*rows)[4] = (int(*)[4])table;
#pragma omp target data map(to : rows[0 : 4])
    {
#pragma omp target
        rows[1][1] = 0;
#pragma omp target update from(rows[0 : 2][1 : 2])
    }
}

CASE(fatal_upload_past_the_end) {
    start_device();
    int *vector = map_pages(1000, 1, -1);
#pragma omp target map(to : vector[0 : 256 * PAGE_INTS])
    vector[0] = 2;
}

CASE(fatal_download_past_the_end) {
    start_device();
    int *vector = map_pages(LARGE_PAGE_COUNT, 1, -1), length = LARGE_PAGE_COUNT * PAGE_INTS;
#pragma omp target map(from : vector[0 : length])
    vector[0] = 2;
}

CASE(fatal_update_into_a_guard_page) {
    start_device();
    // The simulated driver has installed a handler.
    signal(SIGSEGV, SIG_DFL);
    int *vector = map_pages(2, 1, PROT_NONE);
#pragma omp target enter data map(alloc : vector[0 : PAGE_INTS + 1])
#pragma omp target update to(vector[0 : PAGE_INTS + 1])
}
