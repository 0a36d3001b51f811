// The core that both simulated drivers share. Unless noted, a function is called with the lock held.
#pragma once

#include "../offramp_sim.h"
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))
#define MAX_DEVICES 16

// An error that the real driver also reports. Each simulated driver converts it to its vendor's code.
typedef enum {
    OK,
    INVALID_VALUE,
    OUT_OF_MEMORY,
    NOT_INITIALISED,
    NO_DEVICE,
    INVALID_DEVICE,
    INVALID_IMAGE,
    INVALID_CONTEXT,
    WRONG_ARCHITECTURE,
    INVALID_HANDLE,
    INVALID_PITCH,
    NOT_FOUND,
    NOT_READY,
    UNSUPPORTED_LIMIT,
    PEER_UNSUPPORTED,
    PEER_ALREADY_ENABLED,
    ALREADY_REGISTERED,
    NOT_REGISTERED,
    BLOCK_TOO_LARGE,
    GRID_TOO_LARGE,
    NO_PCIE_ATOMICS,
    UNSUPPORTED,
    INVALID_CLUSTER,
    COOPERATIVE_TOO_LARGE,
    ILLEGAL_ADDRESS,
    KERNEL_TRAPPED,
    INJECTED,
    STATUS_COUNT
} Status;

#define TRY(expression)                                                                                                \
    do {                                                                                                               \
        Status try_status = (expression);                                                                              \
        if (try_status != OK)                                                                                          \
            return try_status;                                                                                         \
    } while (0)

typedef struct Stream Stream;
typedef struct Event Event;
typedef struct Image Image;
typedef struct Module Module;
typedef struct Kernel Kernel;

// The behaviour that differs between the drivers. Each simulated driver defines `vendor`.
typedef struct {
    const char *visibility_variables[3]; // the first one that is set applies
    const char *outer_visibility_variable; // applied before `visibility_variables`
    const char *constructor_kernel, *destructor_kernel;
    bool uses_function_lists; // for constructors and destructors, which the host builds
    bool local_lookup_aborts; // on a lookup of a variable that the image does not export
    bool free_synchronizes; // for all streams of the device
    bool pageable_downloads_block;
    bool malloc_uses_pool; // rather than the driver's heap
    bool tracks_graph_launches; // those of one executable graph run in order, and may outlive it
    uint64_t clock_rate; // the value required in the device environment, or 0 for any
    Status (*read_image)(const void *bytes, Image *image);
} Vendor;
extern const Vendor vendor;

// settings.c: callable without the lock.
long get_number_setting(const char *name, long default_value);
const char *get_text_setting(const char *name, const char *default_value);

// calls.c
extern pthread_mutex_t sim_mutex;
void sim_lock(void);
void sim_unlock(void);
Status call_begin(const char *name);
Status call_end(Status status);
// Counts and logs the calling export, then evaluates `body` under the lock unless a failure is injected.
#define DRIVER_CALL(body) call_end(call_begin(__func__) ?: (body))
bool is_log_enabled(void);
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void report_misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *allocate_zeroed(size_t size);

// device.c
typedef struct {
    int ordinal, physical;
    int retain_count;
    bool is_created_context; // a copy of the device that stands for a context other than its primary one
    unsigned context_flags;
    size_t used_bytes;
    size_t stack_size, heap_size;
    bool heap_in_use;
    unsigned peer_mask;
    Status fault; // sticky
    Stream *default_stream;
} Device;
extern __thread Device *current_device;
Status devices_discover(void);
Status device_get_count(int *count);
Status device_find_by_ordinal(int ordinal, Device **device);
Status device_initialise(Device *device);
Status device_require_current(void);
size_t device_get_total_bytes(void);
bool device_has_pageable_memory_access(void);
Status device_get_uuid(int ordinal, char uuid[16]);
Status device_can_access_peer(int ordinal, int peer, int *can_access);
Status device_enable_peer(Device *peer, unsigned flags);
Status device_get_memory_info(size_t *free_bytes, size_t *total_bytes);

// arena.c
char *arena_allocate(bool device_only, size_t size);
void arena_free(char *start, size_t size);
void arena_add_external_range(char *start, size_t size); // makes pages outside the arena device memory
void arena_remove_external_range(char *start);
bool arena_is_device_address(const void *address);
void arena_begin_access(void);
void arena_end_access(void);

// memory.c
typedef enum { DEVICE_MEMORY, PINNED_MEMORY, MANAGED_MEMORY, REGISTERED_MEMORY, GLOBAL_VARIABLE } MemoryKind;
typedef struct {
    char *start;
    size_t size;
    MemoryKind kind;
    unsigned flags;
    Device *device;
} Region;
const Region *memory_find(const void *address); // valid until the lock is released or memory changes
bool memory_is_on_device(const Device *device, const void *address, size_t size);
bool memory_is_device_only(const void *address);
Status memory_allocate(MemoryKind kind, size_t size, unsigned flags, void **address);
Status memory_free(MemoryKind kind, void *address);
Status memory_register(void *address, size_t size, unsigned flags);
Status memory_unregister(void *address);
void memory_add_virtual_mapping(Device *device, void *address, size_t size);
void memory_remove_virtual_mapping(void *address);
void memory_add_global(Device *device, void *address, size_t size);
void memory_remove_global(void *address);

// stream.c
typedef struct Work {
    void (*run)(struct Work *); // may release the lock temporarily; the work is freed afterwards
    bool is_kernel; // also set for other work that can block indefinitely
    struct Work *next;
} Work;
Status stream_create(Stream **stream);
Status stream_resolve(Stream **stream); // a null handle is the current device's default stream
Device *stream_get_device(const Stream *stream);
void stream_enqueue(Stream *stream, Work *work);
Status stream_synchronize(Stream *stream);
Status stream_query(Stream *stream);
Status stream_destroy(Stream *stream);
Status stream_wait_event(Stream *stream, Event *event);
Status streams_synchronize(Device *device);
void streams_fail(Device *device, Status fault);
Status event_create(Event **event, bool has_timing);
Status event_get_elapsed_time(float *milliseconds, Event *start, Event *end);
void clock_add_kernel(unsigned teams, unsigned threads);
Status event_record(Event *event, Stream *stream);
Status event_synchronize(Event *event);
Status event_query(Event *event);
bool event_is_pending(const Event *event); // runs no work
Status event_destroy(Event *event);

// worker.c
void worker_start_job(void (*job)(void *), void *argument);

// copy.c
typedef struct {
    char *start;
    size_t row_pitch, slice_pitch;
    bool on_device;
} CopyEndpoint;
typedef struct {
    CopyEndpoint to, from;
    size_t width, rows, slices;
} Copy;
typedef enum { HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE } Direction;
Status copy_pitched(Copy copy, Stream *stream);
Status copy_bytes(Direction direction, void *to, const void *from, size_t size, Stream *stream);
Status copy_between_devices(void *to, Device *to_device, const void *from, Device *from_device, size_t size,
                            Stream *stream);
Status fill_bytes(void *to, unsigned char value, size_t size, Stream *stream);

// module.c
Status module_load(const void *bytes, Module **module);
Status module_unload(Module *module);
Status module_get_kernel(Module *module, const char *name, Kernel **kernel);
Status module_get_global(Module *module, const char *name, void **address, size_t *size);

// launch.c
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void **parameters; // one pointer per parameter, or
    const char *buffer; // all parameters in one buffer
    size_t buffer_size;
    unsigned cluster[3]; // zeros without clusters
    bool cooperative;
} Launch;
size_t kernel_get_parameter_bytes(const Kernel *kernel);
Status check_launch(const Kernel *kernel, const Launch *launch);
Status launch_kernel(Kernel *kernel, const Launch *launch, Stream *stream);

// graph.c
typedef struct Graph Graph;
typedef struct GraphNode GraphNode;
typedef struct Executable Executable;
Status graph_create(Graph **graph, unsigned flags);
Status graph_add_kernel(GraphNode **node, Graph *graph, GraphNode *const *dependencies, size_t count, Kernel *kernel,
                        const Launch *launch);
Launch *graph_get_node_launch(GraphNode *node);
Status graph_instantiate(Executable **executable, Graph *graph, unsigned long long flags);
Status graph_update_kernel(Executable *executable, GraphNode *node, Kernel *kernel, const Launch *launch);
Status graph_set_enabled(Executable *executable, GraphNode *node, bool is_enabled);
Status graph_launch(Executable *executable, Stream *stream);
Status graph_destroy_executable(Executable *executable);
Status graph_destroy(Graph *graph);

// grid.c
bool kernel_runs_per_block(const Kernel *kernel);
Status check_scheduling(const Launch *launch);
void grid_run(const Kernel *kernel, const Launch *launch, const void *arguments); // called without the lock

// fault.c
void faults_install_handlers(void);
void faults_call_kernel(Device *device, void (*body)(void *), void *argument); // releases the lock during `body`
