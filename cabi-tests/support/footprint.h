// Checks that repeating a workload does not increase the resource usage of the process. Requires cases.h.
#pragma once

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>

struct footprint {
    long heap_kib, resident_kib, mapping_count, open_file_count;
};

static inline struct footprint measure_footprint(void) {
    struct mallinfo2 heap = mallinfo2();
    struct footprint current = {(heap.uordblks + heap.hblkhd) / 1024};

    FILE *file = fopen("/proc/self/statm", "r");
    long resident_pages;
    if (fscanf(file, "%*d %ld", &resident_pages) != 1)
        abort();
    current.resident_kib = resident_pages * 4;
    fclose(file);

    file = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(file)) != EOF;)
        current.mapping_count += c == '\n';
    fclose(file);

    DIR *directory = opendir("/proc/self/fd");
    while (readdir(directory))
        current.open_file_count++;
    closedir(directory);
    return current;
}

// Caches and pools grow during the first iterations, and later whenever thread concurrency reaches a new maximum. A
// leak grows in every batch, so one batch without growth is sufficient.
static inline void check_constant_footprint(void (*work)(void), int iterations_per_batch) {
    enum { BATCH_COUNT = 20, HEAP_TOLERANCE_KIB = 16, RESIDENT_TOLERANCE_KIB = 512, MAPPING_TOLERANCE = 4 };
    int is_constant = 0;
    for (int batch = 0; batch < BATCH_COUNT && !is_constant; batch++) {
        struct footprint before = measure_footprint();
        for (int iteration = 0; iteration < iterations_per_batch; iteration++)
            work();
        struct footprint after = measure_footprint();
        is_constant = after.heap_kib <= before.heap_kib + HEAP_TOLERANCE_KIB &&
                      after.resident_kib <= before.resident_kib + RESIDENT_TOLERANCE_KIB &&
                      after.mapping_count <= before.mapping_count + MAPPING_TOLERANCE &&
                      after.open_file_count <= before.open_file_count;
        printf("grew by %ld KiB of heap, %ld KiB resident, %ld mappings, %ld files\n", after.heap_kib - before.heap_kib,
               after.resident_kib - before.resident_kib, after.mapping_count - before.mapping_count,
               after.open_file_count - before.open_file_count);
    }
    CHECK(is_constant);
}
