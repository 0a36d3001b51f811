// What a compiler passes to the runtime, for programs that register an image themselves.
#pragma once

#include <stdint.h>

typedef struct {
    const void *address;
    const char *name;
    uint64_t size;
    int32_t flags, data;
} Entry;

typedef struct {
    const void *start, *end;
    const Entry *entries, *entries_end;
} Image;

typedef struct {
    int32_t image_count;
    const Image *images;
    const Entry *entries, *entries_end;
} Descriptor;

typedef struct {
    uint32_t version, count;
    void **bases, **begins;
    int64_t *sizes, *types;
    void **names, **mappers;
    uint64_t trip_count, flags;
    uint32_t teams[3], threads[3], shared_bytes;
} KernelArguments;

void __tgt_register_lib(const Descriptor *);
int __tgt_target_kernel(void *location, int64_t device, int32_t teams, int32_t threads, const void *key,
                        KernelArguments *);

enum { TO_FROM_PARAMETER = 0x23, COOPERATIVE = 0x10 };
