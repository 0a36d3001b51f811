// Looks up the program's offload entries, so that a test can launch a kernel with arguments that no directive produces.
#pragma once

#include "entry_points.h"
#include <stdlib.h>
#include <string.h>

#if __clang_major__ >= 21
extern struct offload_entry __start_llvm_offload_entries[], __stop_llvm_offload_entries[];
#define ENTRY_TABLE_BOUND(bound) __##bound##_llvm_offload_entries
#elif __clang_major__ == 20
extern struct offload_entry __start_omp_offloading_entries[], __stop_omp_offloading_entries[];
#define ENTRY_TABLE_BOUND(bound) __##bound##_omp_offloading_entries
#else
extern struct legacy_offload_entry __start_omp_offloading_entries[], __stop_omp_offloading_entries[];
#define ENTRY_TABLE_BOUND(bound) __##bound##_omp_offloading_entries
#endif

enum {
    KERNEL_ARGUMENTS_VERSION = __clang_major__ >= 23 ? 5 : __clang_major__ >= 19 ? 3 : 2,
    // From 23 the caller ends the arguments with a null literal, where the runtime puts the launch environment.
    ENVIRONMENT_ARGUMENTS = __clang_major__ >= 23,
    ENVIRONMENT_TYPE = MAP_LITERAL | MAP_TARGET_PARAM,
};

// A kernel's name contains the name of the enclosing function.
static inline void *find_kernel_in(const char *function) {
    for (__auto_type entry = ENTRY_TABLE_BOUND(start); entry < ENTRY_TABLE_BOUND(stop); entry++)
        if (entry->size == 0 && strstr(entry->name, function))
            return entry->address;
    abort();
}
