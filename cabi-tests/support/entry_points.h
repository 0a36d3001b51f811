// The runtime's entry points that no OpenMP header declares, written out independently of include/omptarget.h.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { DEFAULT_DEVICE = -1 };
enum {
    MAP_TO = 0x1,
    MAP_FROM = 0x2,
    MAP_TARGET_PARAM = 0x20,
    MAP_PRIVATE = 0x80,
    MAP_LITERAL = 0x100,
};

// An offload entry of clang 16 to 19.
struct legacy_offload_entry {
    void *address;
    const char *name;
    uint64_t size;
    int32_t flags, data;
};

// An offload entry of clang 20 and later.
struct offload_entry {
    uint64_t zero;
    uint16_t version, kind;
    uint32_t flags;
    void *address;
    const char *name;
    uint64_t size, data;
    void *auxiliary;
};

struct device_image {
    const void *start, *end, *entries_begin, *entries_end;
};

struct binary_descriptor {
    int32_t image_count;
    struct device_image *images;
    const void *entries_begin, *entries_end;
};

struct kernel_arguments {
    uint32_t version, count;
    void **bases, **begins;
    int64_t *sizes, *types;
    void **names, **mappers;
    uint64_t trip_count, flags;
    uint32_t teams[3], threads[3], dynamic_shared_bytes;
};

#define MAP_ITEMS int32_t count, void **bases, void **begins, int64_t *sizes, int64_t *types
#define NAMED_MAP_ITEMS MAP_ITEMS, void **names, void **mappers
#define LAUNCH_DIMENSIONS int32_t teams, int32_t threads
#define DEPENDENCES int32_t dependence_count, void *dependences, int32_t no_alias_count, void *no_alias

void __tgt_register_lib(struct binary_descriptor *);
void __tgt_unregister_lib(struct binary_descriptor *);
void __tgt_init_all_rtls(void);
void __tgt_rtl_init(void);
void __tgt_rtl_deinit(void);

int __tgt_target_kernel(void *location, int64_t device, LAUNCH_DIMENSIONS, void *key, struct kernel_arguments *);
int __tgt_target_kernel_nowait(void *location, int64_t device, LAUNCH_DIMENSIONS, void *key, struct kernel_arguments *,
                               DEPENDENCES);
int __tgt_target(int64_t device, void *key, MAP_ITEMS);
int __tgt_target_nowait(int64_t device, void *key, MAP_ITEMS, DEPENDENCES);
int __tgt_target_teams(int64_t device, void *key, MAP_ITEMS, LAUNCH_DIMENSIONS);
int __tgt_target_teams_nowait(int64_t device, void *key, MAP_ITEMS, LAUNCH_DIMENSIONS, DEPENDENCES);
int __tgt_target_mapper(void *location, int64_t device, void *key, NAMED_MAP_ITEMS);
int __tgt_target_nowait_mapper(void *location, int64_t device, void *key, NAMED_MAP_ITEMS, DEPENDENCES);
int __tgt_target_teams_mapper(void *location, int64_t device, void *key, NAMED_MAP_ITEMS, LAUNCH_DIMENSIONS);
int __tgt_target_teams_nowait_mapper(void *location, int64_t device, void *key, NAMED_MAP_ITEMS, LAUNCH_DIMENSIONS,
                                     DEPENDENCES);
void __kmpc_push_target_tripcount(int64_t device, uint64_t trip_count);
void __kmpc_push_target_tripcount_mapper(void *location, int64_t device, uint64_t trip_count);

void __tgt_target_data_begin(int64_t device, MAP_ITEMS);
void __tgt_target_data_end(int64_t device, MAP_ITEMS);
void __tgt_target_data_update(int64_t device, MAP_ITEMS);
void __tgt_target_data_begin_nowait(int64_t device, MAP_ITEMS, DEPENDENCES);
void __tgt_target_data_end_nowait(int64_t device, MAP_ITEMS, DEPENDENCES);
void __tgt_target_data_update_nowait(int64_t device, MAP_ITEMS, DEPENDENCES);

#undef MAP_ITEMS
#undef NAMED_MAP_ITEMS
#undef LAUNCH_DIMENSIONS
#undef DEPENDENCES
