// Backing pages for allocations: poisoned, surrounded by redzones and, for device memory, inaccessible to the host.
#include "sim.h"
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

enum {
    PAGE_BYTES = 4096,
    REDZONE_BYTES = 256, // also the alignment of every allocation
    UNINITIALIZED_PATTERN = 0xA5,
    FREED_PATTERN = 0xDD,
    REDZONE_PATTERN = 0xFB,
    MAX_POISONED_BYTES = 16 << 20, // every program for AMD allocates a large heap
    MAX_QUARANTINED_BYTES = 16 << 20,
};

// Addresses are never reused, so that a dangling pointer is always detected.
typedef struct {
    char *start, *next, *end;
} Arena;
static Arena device_arena, host_arena;

static struct {
    char *pages;
    size_t size;
} quarantine[256];
static size_t oldest_quarantined, quarantined_count, quarantined_bytes;

static Arena external_ranges[4096];
static size_t external_range_count;

static unsigned access_count;
static bool is_accessible;
static size_t resident_bytes;

static size_t get_padded_size(size_t size) {
    return (size + 2 * REDZONE_BYTES + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

static bool is_filled_with(const char *bytes, size_t size, unsigned char value) {
    return (unsigned char)*bytes == value && memcmp(bytes, bytes + 1, size - 1) == 0;
}

// Reserves a smaller range if address space is limited, as under valgrind.
static void reserve_arena(Arena *arena, int protection) {
    for (size_t size = 1ul << 41; !arena->start; size /= 2) {
        char *start = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start != MAP_FAILED)
            *arena = (Arena){start, start, start + size};
        else if (size < 1 << 26)
            report_misuse("cannot reserve %zu bytes of address space for simulated memory: %m", size);
    }
    madvise(arena->start, arena->end - arena->start, MADV_DONTDUMP);
}

static void set_accessible(bool accessible) {
    if (!device_arena.start)
        reserve_arena(&device_arena, PROT_NONE);
    int protection = accessible ? PROT_READ | PROT_WRITE : PROT_NONE;
    if (accessible != is_accessible)
        mprotect(device_arena.start, device_arena.end - device_arena.start, protection);
    for (size_t i = 0; accessible != is_accessible && i < external_range_count; i++)
        mprotect(external_ranges[i].start, external_ranges[i].end - external_ranges[i].start, protection);
    is_accessible = accessible;
}

void arena_begin_access(void) {
    access_count++;
    set_accessible(true);
}

// The cost of mprotect is proportional to the resident pages, so a budget limits how often protection is restored.
void arena_end_access(void) {
    static size_t budget = 2ul << 30;
    size_t cost = resident_bytes + (1 << 20);
    budget += 16 << 10;
    if (--access_count == 0 && budget >= cost) {
        budget -= cost;
        set_accessible(false);
    }
}

void arena_add_external_range(char *start, size_t size) {
    if (external_range_count == ARRAY_LENGTH(external_ranges))
        report_misuse("more than %zu ranges are mapped", ARRAY_LENGTH(external_ranges));
    arena_begin_access();
    external_ranges[external_range_count++] = (Arena){start, start, start + size};
    mprotect(start, size, PROT_READ | PROT_WRITE);
    memset(start, UNINITIALIZED_PATTERN, MIN(size, MAX_POISONED_BYTES));
    arena_end_access();
}

void arena_remove_external_range(char *start) {
    Arena *range = external_ranges;
    while (range->start != start)
        range++;
    mprotect(start, range->end - start, PROT_NONE);
    *range = external_ranges[--external_range_count];
}

bool arena_is_device_address(const void *address) {
    for (size_t i = 0; i < external_range_count; i++)
        if ((char *)address >= external_ranges[i].start && (char *)address < external_ranges[i].end)
            return true;
    return (char *)address >= device_arena.start && (char *)address < device_arena.end;
}

char *arena_allocate(bool device_only, size_t size) {
    Arena *arena = device_only ? &device_arena : &host_arena;
    if (!arena->start)
        reserve_arena(arena, device_only ? PROT_NONE : PROT_READ | PROT_WRITE);
    size_t remaining = arena->end - arena->next;
    if (size > remaining || get_padded_size(size) > remaining)
        return NULL;
    char *start = arena->next + REDZONE_BYTES;
    arena->next += get_padded_size(size);
    resident_bytes += get_padded_size(size);
    arena_begin_access();
    memset(start - REDZONE_BYTES, REDZONE_PATTERN, REDZONE_BYTES);
    memset(start, UNINITIALIZED_PATTERN, MIN(size, MAX_POISONED_BYTES));
    memset(start + size, REDZONE_PATTERN, REDZONE_BYTES);
    arena_end_access();
    return start;
}

static void release_pages(char *pages, size_t size) {
    madvise(pages, size, MADV_DONTNEED);
    resident_bytes -= size;
}

static void release_oldest_quarantined(void) {
    __auto_type block = quarantine[oldest_quarantined++ % ARRAY_LENGTH(quarantine)];
    if (!is_filled_with(block.pages, block.size, FREED_PATTERN))
        report_misuse("the allocation at %p was written after it was freed", block.pages + REDZONE_BYTES);
    release_pages(block.pages, block.size);
    quarantined_count--;
    quarantined_bytes -= block.size;
}

void arena_free(char *start, size_t size) {
    char *pages = start - REDZONE_BYTES;
    arena_begin_access();
    if (!is_filled_with(pages, REDZONE_BYTES, REDZONE_PATTERN) ||
        !is_filled_with(start + size, REDZONE_BYTES, REDZONE_PATTERN))
        report_misuse("the redzones of the allocation at %p (%zu bytes) were overwritten", start, size);
    size = get_padded_size(size);
    if (size > MAX_QUARANTINED_BYTES) {
        release_pages(pages, size);
    } else {
        while (quarantined_count == ARRAY_LENGTH(quarantine) || quarantined_bytes + size > MAX_QUARANTINED_BYTES)
            release_oldest_quarantined();
        memset(pages, FREED_PATTERN, size);
        quarantine[(oldest_quarantined + quarantined_count++) % ARRAY_LENGTH(quarantine)] =
            (typeof(*quarantine)){pages, size};
        quarantined_bytes += size;
    }
    arena_end_access();
}
