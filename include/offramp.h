// offramp's API for launching and replaying kernels: see docs/launch-api.md, docs/plans.md and docs/record-replay.md.
// Made by cbindgen; to update it, run the tests with UPDATE_HEADERS=1.

#pragma once

#include <stddef.h>
#include <stdint.h>

#define OFFRAMP_OK 0

// The call is wrong on any device, or exceeds a limit of this one.
#define OFFRAMP_INVALID 1

#define OFFRAMP_NOT_FOUND 2

// The device, its driver or this version of the library cannot do it.
#define OFFRAMP_UNSUPPORTED 3

#define OFFRAMP_OUT_OF_MEMORY 4

// The driver, the kernel or a mapping failed.
#define OFFRAMP_FAILED 5

// From `offramp_poll`: no error, but the tasks are still running.
#define OFFRAMP_NOT_READY 6

#define OFFRAMP_PLATFORM_CPU 0

#define OFFRAMP_PLATFORM_CUDA 1

#define OFFRAMP_PLATFORM_HIP 2

// For `offramp_module_load`: the first device that can run the image.
#define OFFRAMP_ANY_DEVICE -1

#define OFFRAMP_HAS_COOPERATIVE_LAUNCH 1

#define OFFRAMP_HAS_CLUSTERS 2

#define OFFRAMP_HAS_TENSOR_MAPS 4

// The `size` bytes at `data` are passed by value.
#define OFFRAMP_ARGUMENT_VALUE 0

// The `size` bytes at `data` are mapped as by `map(to:)`, and their device address is passed.
#define OFFRAMP_ARGUMENT_READ 1

// As by `map(from:)`.
#define OFFRAMP_ARGUMENT_WRITE 2

// As by `map(tofrom:)`.
#define OFFRAMP_ARGUMENT_READ_WRITE 3

// `data` itself is passed.
#define OFFRAMP_ARGUMENT_DEVICE_POINTER 4

// The address of the task's scratch memory is passed.
#define OFFRAMP_ARGUMENT_SCRATCH 5

// The bytes of scratch memory for each thread are passed as a `uint64_t`.
#define OFFRAMP_ARGUMENT_SCRATCH_STRIDE 6

// The offset of the stack with the index `size` in a thread's scratch memory is passed as a `uint64_t`.
#define OFFRAMP_ARGUMENT_STACK_OFFSET 7

// The number of entries of the stack with the index `size` is passed as a `uint64_t`.
#define OFFRAMP_ARGUMENT_STACK_DEPTH 8

// In a plan: what a launch binds to the slot with the index `size` is passed.
#define OFFRAMP_ARGUMENT_SLOT 16

// Pushes `value`.
#define OFFRAMP_NODE_CONSTANT 0

// Pushes the integer at `offset` in the value that is bound to `slot`, or in the device memory that is.
#define OFFRAMP_NODE_SLOT 1

// Pushes the integer at `offset` from the device address `address`.
#define OFFRAMP_NODE_LOAD 2

// This and the following operations pop the right operand, then the left one, and push the result.
#define OFFRAMP_NODE_ADD 3

#define OFFRAMP_NODE_SUBTRACT 4

#define OFFRAMP_NODE_MULTIPLY 5

// Rounds toward positive infinity. The divisor must be positive.
#define OFFRAMP_NODE_DIVIDE_UP 6

#define OFFRAMP_NODE_MIN 7

#define OFFRAMP_NODE_MAX 8

#define OFFRAMP_INT32 0

#define OFFRAMP_UINT32 1

#define OFFRAMP_INT64 2

#define OFFRAMP_UINT64 3

// All blocks of the grid run at once, so they may wait for one another.
#define OFFRAMP_TASK_COOPERATIVE 1

// The kernel is correct for any one-dimensional grid and block, so `offramp tune` may choose others.
#define OFFRAMP_TASK_TUNABLE 2

// The tasks run after the earlier work of `stream`, and before its later work.
#define OFFRAMP_ORDER_STREAM 1

typedef struct offramp_kernel offramp_kernel;

typedef struct offramp_module offramp_module;

typedef struct offramp_plan offramp_plan;

typedef struct offramp_replay offramp_replay;

typedef struct offramp_submission offramp_submission;

// One variable in a kernel's dynamic shared memory.
typedef struct offramp_shared_block {
    uint32_t struct_size;
    uint32_t size;
    // A power of two, at most 1024.
    uint32_t align;
    // The result.
    uint32_t offset;
} offramp_shared_block;

// A tiled view of a buffer. The fields are the parameters of `cuTensorMapEncodeTiled`, and take CUDA's numbers.
typedef struct offramp_tensor_map {
    uint32_t struct_size;
    uint32_t data_type;
    // 1 to 5.
    uint32_t rank;
    uint32_t interleave;
    uint32_t swizzle;
    uint32_t l2_promotion;
    uint32_t out_of_bounds_fill;
    // In elements, innermost first.
    uint64_t dimensions[5];
    // In bytes, for each dimension but the innermost.
    uint64_t strides[4];
    uint32_t tile[5];
    // Zero means 1.
    uint32_t element_strides[5];
} offramp_tensor_map;

typedef struct offramp_argument {
    uint32_t struct_size;
    // `OFFRAMP_ARGUMENT_*`.
    uint32_t kind;
    const void *data;
    size_t size;
    // A value's alignment, at most 64. Zero means the largest power of two up to 8 that divides `size`.
    uint32_t align;
    uint32_t pointer_count;
    // Where a value holds host pointers, which are replaced by the addresses of their device copies.
    const size_t *pointer_offsets;
    // If set, a buffer or device pointer, or a slot that has one, is passed as a 128-byte tensor map.
    const struct offramp_tensor_map *tensor_map;
} offramp_argument;

typedef struct offramp_node {
    // `OFFRAMP_NODE_*`.
    uint32_t operation;
    // `OFFRAMP_INT32`, `OFFRAMP_UINT32`, `OFFRAMP_INT64` or `OFFRAMP_UINT64`.
    uint32_t integer_type;
    uint32_t slot;
    // In bytes.
    uint32_t offset;
    int64_t value;
    const void *address;
} offramp_node;

// Nodes in post-order, evaluated in `int64_t`. With none, the field that the expression would replace applies.
typedef struct offramp_expression {
    const struct offramp_node *nodes;
    size_t node_count;
} offramp_expression;

// An array in each thread's scratch memory.
typedef struct offramp_stack {
    uint32_t struct_size;
    // A power of two, at most 256. Zero means the largest power of two up to 8 that divides `entry_bytes`.
    uint32_t align;
    size_t entry_bytes;
    // The number of entries if `depth` has no nodes.
    int64_t depth_bound;
    struct offramp_expression depth;
} offramp_stack;

// A task's stacks, and expressions that replace its fields of the same names.
typedef struct offramp_sizes {
    uint32_t struct_size;
    uint32_t stack_count;
    // They follow the task's `scratch_stride` bytes in each thread's scratch memory.
    const struct offramp_stack *stacks;
    struct offramp_expression grid[3];
    struct offramp_expression scratch_begin;
    struct offramp_expression scratch_end;
} offramp_sizes;

typedef struct offramp_task {
    uint32_t struct_size;
    // 0 is serial. Neighbouring tasks with different other numbers may overlap.
    uint32_t group;
    // From `offramp_module_kernel`.
    const struct offramp_kernel *kernel;
    const struct offramp_argument *arguments;
    uint32_t argument_count;
    // `OFFRAMP_TASK_*` bits.
    uint32_t flags;
    // In blocks. With `grid[0]` zero the task is skipped; any other zero here and in the next two fields means 1.
    uint32_t grid[3];
    uint32_t block[3];
    // In blocks.
    uint32_t cluster[3];
    uint32_t shared_bytes;
    // If set, the device address of three numbers that replace `grid`. If any is zero, the task is skipped.
    const uint32_t *grid_on_device;
    // Bytes of scratch memory for each of `scratch_end - scratch_begin` threads.
    size_t scratch_stride;
    int64_t scratch_begin;
    int64_t scratch_end;
    // If set, the device address of a number that replaces `scratch_begin`.
    const int32_t *scratch_begin_on_device;
    // If set, the device address of a number that replaces `scratch_end`.
    const int32_t *scratch_end_on_device;
    const struct offramp_sizes *sizes;
} offramp_task;

// What a submission runs after.
typedef struct offramp_order {
    uint32_t struct_size;
    // `OFFRAMP_ORDER_*` bits.
    uint32_t flags;
    // Submissions that have not been waited for. Null elements are ignored.
    struct offramp_submission *const *after;
    size_t after_count;
    // With `OFFRAMP_ORDER_STREAM`: a `CUstream` or `hipStream_t` of the tasks' device. Null is the default stream.
    void *stream;
} offramp_order;

typedef struct offramp_device_properties {
    uint32_t struct_size;
    // `OFFRAMP_PLATFORM_*`.
    uint32_t platform;
    // `OFFRAMP_HAS_*` bits.
    uint32_t features;
    uint32_t warp;
    uint32_t max_block_threads;
    uint32_t max_shared_bytes;
    uint64_t memory;
    // What to compile for: `x86_64`, `sm_90`, `gfx90a:sramecc+:xnack-`.
    char architecture[64];
} offramp_device_properties;

typedef struct offramp_replay_options {
    uint32_t struct_size;
    // The grid's first size, or 0 for the recorded one.
    uint32_t teams;
    // The block's first size, or 0 for the recorded one.
    uint32_t threads;
    // A new file for the memory after the kernel, laid out as the recording's `before.bin`; or null.
    const char *output_path;
} offramp_replay_options;

// Its texts last until the replay is closed.
typedef struct offramp_replay_outcome {
    uint32_t struct_size;
    // The sizes that ran.
    uint32_t grid[3];
    uint32_t block[3];
    const char *kernel;
    // The option of that name.
    const char *output_path;
    // From the launch until the wait returned. Restoring and comparing memory are left out.
    uint64_t nanoseconds;
    // The first of the device allocations, which every run of this replay reuses; null if there is none.
    void *device_allocation;
    // How many bytes are not what the recorded kernel left.
    uint64_t differing_bytes;
    // The region in which the first of them lies, or null, and its offset there.
    const char *differing_region;
    uint64_t differing_offset;
} offramp_replay_outcome;

// A CPU kernel is `void kernel(const void *arguments, const offramp_block *block)`. It is called once for each block,
// and loops over the block's threads itself. The arguments are laid out as a C struct.
typedef struct offramp_block {
    uint32_t struct_size;
    // The block's place in the grid.
    uint32_t index[3];
    uint32_t grid[3];
    uint32_t threads[3];
    // This block's own, uninitialised, and aligned to 1024 bytes.
    void *shared;
    size_t shared_bytes;
} offramp_block;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last failing call failed. The text lasts until its next failure.
const char *offramp_last_error(void);

// Sets each block's offset, in order, and checks the total against what `kernel` can have on its device.
//
// # Safety
// `kernel` must be null or of a loaded module, `blocks` null or `count` structs, and `total` null or writable.
int32_t offramp_shared_layout(const struct offramp_kernel *kernel,
                              struct offramp_shared_block *blocks,
                              size_t count,
                              uint32_t *total);

// Checks the tasks, maps their buffers and starts them. The descriptions and values are copied; the buffers must last
// until `offramp_wait`. With a null `submission` this waits itself. After an error there is nothing to wait for.
//
// # Safety
// `tasks` must be null or `count` structs whose arguments suit their kernels, and `submission` null or writable.
int32_t offramp_submit(const struct offramp_task *tasks, size_t count, struct offramp_submission **submission);

// As `offramp_submit`, but the tasks run after what `order` names, with no wait on the host. `order` may be null.
//
// # Safety
// `tasks` and `submission` must meet the preconditions of `offramp_submit`, and `order` must be null or valid.
int32_t offramp_submit_ordered(const struct offramp_task *tasks,
                               size_t count,
                               const struct offramp_order *order,
                               struct offramp_submission **submission);

// Waits for the tasks, copies back and unmaps, and frees the submission, even after an error. Null is an empty list.
//
// # Safety
// `submission` must be null, or come from a submit or launch call and not have been freed.
int32_t offramp_wait(struct offramp_submission *submission);

// Returns `OFFRAMP_NOT_READY` while the tasks run, and otherwise does what `offramp_wait` does.
//
// # Safety
// `submission` must be null, or come from a submit or launch call and not have been freed.
int32_t offramp_poll(struct offramp_submission *submission);

// Finds the OpenMP device number of a platform's `index`th device, giving it one if it has none yet.
//
// # Safety
// `device` must be null or writable.
int32_t offramp_device_open(uint32_t platform, uint32_t index, int32_t *device);

// Starts a device and fills in everything after `properties->struct_size`.
//
// # Safety
// `properties` must be null or writable for `struct_size` bytes.
int32_t offramp_device_describe(int32_t device, struct offramp_device_properties *properties);

// Loads a copy of a cubin, PTX, an AMD code object or an x86-64 shared object, and runs its constructors.
//
// # Safety
// `image` must be null or have `size` bytes, and `module` must be null or writable.
int32_t offramp_module_load(int32_t device, const void *image, size_t size, const struct offramp_module **module);

// The OpenMP number of the module's device.
//
// # Safety
// `module` must be null or loaded, and `device` null or writable.
int32_t offramp_module_device(const struct offramp_module *module, int32_t *device);

// The kernel lasts as long as its module.
//
// # Safety
// `module` must be null or loaded, `name` null or a C string, and `kernel` null or writable.
int32_t offramp_module_kernel(const struct offramp_module *module,
                              const char *name,
                              const struct offramp_kernel **kernel);

// A variable's device address, and its size unless `size` is null.
//
// # Safety
// `module` must be null or loaded, `name` null or a C string, and `address` and `size` null or writable.
int32_t offramp_module_global(const struct offramp_module *module, const char *name, void **address, size_t *size);

// Runs the destructors and frees the module. While a submission or a plan uses it, this returns `OFFRAMP_INVALID` instead.
//
// # Safety
// `module` must be null or loaded. After success neither it nor its kernels may be used.
int32_t offramp_module_unload(const struct offramp_module *module);

// As `target enter data`: a new mapping is filled unless `kind` is `OFFRAMP_ARGUMENT_WRITE`.
//
// # Safety
// `data` must be valid for `size` bytes.
int32_t offramp_map(int32_t device, const void *data, size_t size, uint32_t kind);

// As `target exit data`: a mapping that ends is copied back unless `kind` is `OFFRAMP_ARGUMENT_READ`.
//
// # Safety
// `data` must be valid for `size` bytes.
int32_t offramp_unmap(int32_t device, void *data, size_t size, uint32_t kind);

// Checks and packs the tasks for many launches. `slots` declares what each launch binds: an argument's `kind`, and a
// value's `size` and `align`, are read. Everything is copied, and the kernels' modules stay loaded until
// `offramp_plan_destroy`.
//
// # Safety
// `tasks` must be null or `task_count` structs whose arguments suit their kernels, `slots` null or `slot_count`
// structs, and `plan` null or writable.
int32_t offramp_plan_create(const struct offramp_task *tasks,
                            size_t task_count,
                            const struct offramp_argument *slots,
                            size_t slot_count,
                            struct offramp_plan **plan);

// As `offramp_submit_ordered`, with one binding for each slot. It runs after the plan's earlier launches.
//
// # Safety
// `plan` must be null or live, `bindings` null or `binding_count` structs that suit the kernels, `order` null or valid,
// and `submission` null or writable. The buffers that the plan's tasks name must still be valid.
int32_t offramp_plan_launch(const struct offramp_plan *plan,
                            const struct offramp_argument *bindings,
                            size_t binding_count,
                            const struct offramp_order *order,
                            struct offramp_submission **submission);

// Sets `*size` to the length of the plan's stored form, and writes that form unless `buffer` is null.
//
// # Safety
// `plan` must be null or live, `buffer` null or writable for `capacity` bytes, and `size` null or writable.
int32_t offramp_plan_save(const struct offramp_plan *plan, void *buffer, size_t capacity, size_t *size);

// Creates a plan from what `offramp_plan_save` wrote, with the kernels and variables of the same names in `module`.
//
// # Safety
// `module` must be null or loaded, `bytes` null or readable for `size` bytes, and `plan` null or writable.
int32_t offramp_plan_load(const struct offramp_module *module,
                          const void *bytes,
                          size_t size,
                          struct offramp_plan **plan);

// Waits for the plan's running launches and frees it, even after an error. Their submissions still need `offramp_wait`.
//
// # Safety
// `plan` must be null or live, and no other thread may be using it.
int32_t offramp_plan_destroy(struct offramp_plan *plan);

// Checks a recording, loads its image and allocates its memory at the recorded addresses. A recording holds code, so
// open only one that you would run.
//
// # Safety
// `directory` must be null or a C string, and `replay` null or writable.
int32_t offramp_replay_open(const char *directory, struct offramp_replay **replay);

// Restores the memory, runs the kernel and fills in everything after `outcome->struct_size`. A result that differs
// from the recorded one is no error.
//
// # Safety
// `replay` must be null or open. `options` and `outcome` must be null or have `struct_size` bytes.
int32_t offramp_replay_run(struct offramp_replay *replay,
                           const struct offramp_replay_options *options,
                           struct offramp_replay_outcome *outcome);

// Frees the memory and unloads the image. Null is ignored.
//
// # Safety
// `replay` must be null or open, and must not be used again.
void offramp_replay_close(struct offramp_replay *replay);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

// Initialisers that fill in struct_size.
#define OFFRAMP_TASK(...) {.struct_size = sizeof(offramp_task), __VA_ARGS__}
#define OFFRAMP_ARGUMENT(...) {.struct_size = sizeof(offramp_argument), __VA_ARGS__}
#define OFFRAMP_VALUE(variable) \
    OFFRAMP_ARGUMENT(.data = &(variable), .size = sizeof(variable), .align = __alignof__(__typeof__(variable)))
// `access` is READ, WRITE or READ_WRITE.
#define OFFRAMP_BUFFER(access, start, bytes) \
    OFFRAMP_ARGUMENT(.kind = OFFRAMP_ARGUMENT_##access, .data = (start), .size = (bytes))
#define OFFRAMP_DEVICE_POINTER(pointer) OFFRAMP_ARGUMENT(.kind = OFFRAMP_ARGUMENT_DEVICE_POINTER, .data = (pointer))
#define OFFRAMP_SCRATCH OFFRAMP_ARGUMENT(.kind = OFFRAMP_ARGUMENT_SCRATCH)
#define OFFRAMP_SCRATCH_STRIDE OFFRAMP_ARGUMENT(.kind = OFFRAMP_ARGUMENT_SCRATCH_STRIDE)
#define OFFRAMP_STACK_OFFSET(index) OFFRAMP_ARGUMENT(.kind = OFFRAMP_ARGUMENT_STACK_OFFSET, .size = (index))
#define OFFRAMP_STACK_DEPTH(index) OFFRAMP_ARGUMENT(.kind = OFFRAMP_ARGUMENT_STACK_DEPTH, .size = (index))
#define OFFRAMP_SLOT(index) OFFRAMP_ARGUMENT(.kind = OFFRAMP_ARGUMENT_SLOT, .size = (index))
#define OFFRAMP_ORDER(...) {.struct_size = sizeof(offramp_order), __VA_ARGS__}
#define OFFRAMP_SIZES(...) {.struct_size = sizeof(offramp_sizes), __VA_ARGS__}
#define OFFRAMP_STACK(...) {.struct_size = sizeof(offramp_stack), __VA_ARGS__}

// The nodes of an expression. `type` is INT32, UINT32, INT64 or UINT64, and `name` ADD, SUBTRACT and so on.
#define OFFRAMP_CONSTANT(number) {.operation = OFFRAMP_NODE_CONSTANT, .value = (number)}
#define OFFRAMP_SLOT_INTEGER(type, index) {.operation = OFFRAMP_NODE_SLOT, .integer_type = OFFRAMP_##type, .slot = (index)}
#define OFFRAMP_LOAD(type, pointer) {.operation = OFFRAMP_NODE_LOAD, .integer_type = OFFRAMP_##type, .address = (pointer)}
#define OFFRAMP_OPERATOR(name) {.operation = OFFRAMP_NODE_##name}
// In C, an expression whose nodes last until the end of the enclosing block.
#define OFFRAMP_EXPRESSION(...) \
    {(const offramp_node[]){__VA_ARGS__}, sizeof((const offramp_node[]){__VA_ARGS__}) / sizeof(offramp_node)}
