// The CPU device returns the memory that it no longer needs to the process.
#include "../support/cases.h"
#include <omp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
enum { ADDRESS_SPACE_COLUMN, RESIDENT_COLUMN, POLL_COUNT = 200, POLL_MICROSECONDS = 100000 };

static size_t read_memory_size(int column) {
    size_t page_counts[2];
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK_EQ(fscanf(file, "%zu %zu", &page_counts[0], &page_counts[1]), 2);
    fclose(file);
    return page_counts[column] * getpagesize();
}

static size_t start_device(void) {
#pragma omp target
    ;
    return read_memory_size(RESIDENT_COLUMN);
}

// Uploads pages that were never written, which therefore are resident only on the device.
static void upload_zeros(size_t size, int device) {
    char *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#pragma omp target map(to : data[0 : size]) device(device)
    data[0] = 1;
    munmap(data, size);
}

static int wait_until_resident_below(size_t size, void (*poll_action)(void)) {
    for (int poll = 0; poll < POLL_COUNT && read_memory_size(RESIDENT_COLUMN) >= size; poll++) {
        if (poll_action)
            poll_action();
        usleep(POLL_MICROSECONDS);
    }
    return read_memory_size(RESIDENT_COLUMN) < size;
}

static void limit_address_space(size_t headroom) {
    rlim_t limit = read_memory_size(ADDRESS_SPACE_COLUMN) + headroom;
    CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}), 0);
}

CASE(large_block_is_cached_only_while_its_size_recurs) {
    size_t baseline = start_device();
    upload_zeros(64 * MIB, 0);
    CHECK(read_memory_size(RESIDENT_COLUMN) < baseline + 16 * MIB);
    upload_zeros(64 * MIB, 0);
    CHECK(read_memory_size(RESIDENT_COLUMN) > baseline + 48 * MIB);
    // The child has no timer thread until it needs one.
    if (fork() == 0) {
        upload_zeros(64 * MIB, 0);
        _exit(!wait_until_resident_below(baseline + 16 * MIB, NULL));
    }
    CHECK(wait_until_resident_below(baseline + 16 * MIB, NULL));
    int status = -1;
    wait(&status);
    CHECK_EQ(status, 0);
}

enum { SLOT_SIZE = 64 << 10, SLOT_COUNT = 1000 };

static void use_one_slot(void) { omp_target_free(omp_target_alloc(SLOT_SIZE, 0), 0); }

CASE(idle_slabs_are_released_while_their_size_is_in_use) {
    size_t baseline = start_device();
    static void *blocks[SLOT_COUNT];
    for (int i = 0; i < SLOT_COUNT; i++)
        memset(blocks[i] = omp_target_alloc(SLOT_SIZE, 0), 1, SLOT_SIZE);
    for (int i = 0; i < SLOT_COUNT; i++)
        omp_target_free(blocks[i], 0);
    CHECK(wait_until_resident_below(baseline + 16 * MIB, use_one_slot));
}

CASE(cache_leaves_the_address_space_to_the_program) {
    start_device();
    limit_address_space(1000 * MIB);
    for (int iteration = 0; iteration < 3; iteration++)
        omp_target_free(omp_target_alloc(400 * MIB, 0), 0);
    void *volatile block = malloc(800 * MIB);
    CHECK(block);
}

CASE(other_caches_are_emptied_before_an_allocation_fails) {
    start_device();
    omp_target_free(omp_target_alloc(1, 1), 1);
    for (int iteration = 0; iteration < 2; iteration++)
        omp_target_free(omp_target_alloc(200 * MIB, 0), 0);
    limit_address_space(150 * MIB);
    CHECK(omp_target_alloc(200 * MIB, 1));
}

struct element {
    long value, padding;
};
#pragma omp declare mapper(struct element element) map(element.value)

CASE(buffers_shrink_after_a_huge_construct) {
    size_t count = MIB, baseline = start_device(), size = count * sizeof(struct element);
    struct element *elements = calloc(count, sizeof *elements);
#pragma omp target data map(tofrom : elements[0 : count])
    CHECK(read_memory_size(RESIDENT_COLUMN) < baseline + 2 * size + 16 * MIB);
    CHECK(read_memory_size(RESIDENT_COLUMN) < baseline + 2 * size + 16 * MIB);
}
