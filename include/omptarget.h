// The OpenMP offload ABI that offramp serves. The interop property routines are declared by omp.h.
// Made by cbindgen; to update it, run the tests with UPDATE_HEADERS=1.

#pragma once

#include <stddef.h>
#include <stdint.h>

#define OMPTARGET_ENTRY_KIND_OPENMP 1

#define OMPTARGET_ENTRY_LINK 1

#define OMPTARGET_ENTRY_CTOR 2

#define OMPTARGET_ENTRY_DTOR 4

#define OMPTARGET_ENTRY_INDIRECT 8

#define OMPTARGET_ENTRY_REQUIRES 16

#define OMPTARGET_ENTRY_VTABLE 32

#define OMPTARGET_REQUIRES_NONE 1

#define OMPTARGET_REQUIRES_REVERSE_OFFLOAD 2

#define OMPTARGET_REQUIRES_UNIFIED_ADDRESS 4

#define OMPTARGET_REQUIRES_UNIFIED_SHARED_MEMORY 8

#define OMPTARGET_REQUIRES_DYNAMIC_ALLOCATORS 16

#define OMPTARGET_MAP_TO 1

#define OMPTARGET_MAP_FROM 2

#define OMPTARGET_MAP_ALWAYS 4

#define OMPTARGET_MAP_DELETE 8

#define OMPTARGET_MAP_PTR_AND_OBJ 16

#define OMPTARGET_MAP_TARGET_PARAM 32

#define OMPTARGET_MAP_RETURN_PARAM 64

#define OMPTARGET_MAP_PRIVATE 128

#define OMPTARGET_MAP_LITERAL 256

#define OMPTARGET_MAP_IMPLICIT 512

#define OMPTARGET_MAP_CLOSE 1024

#define OMPTARGET_MAP_PRESENT 4096

#define OMPTARGET_MAP_OMPX_HOLD 8192

#define OMPTARGET_MAP_ATTACH 16384

#define OMPTARGET_MAP_FB_NULLIFY 32768

#define OMPTARGET_MAP_NON_CONTIG 17592186044416

// The index of the item's parent, plus one.
#define OMPTARGET_MAP_MEMBER_OF 18446462598732840960ull

#define OMPTARGET_KERNEL_NOWAIT 1

// A kernel-language launch: `pointers` is a parameter block.
#define OMPTARGET_KERNEL_IS_CUDA 2

// Two bits that say what to do when the dynamic shared memory does not fit. With neither set, fail.
#define OMPTARGET_KERNEL_SHARED_FALLBACK_MASK 12

#define OMPTARGET_KERNEL_SHARED_FALLBACK_NULL 4

#define OMPTARGET_KERNEL_SHARED_FALLBACK_GLOBAL 8

#define OMPTARGET_KERNEL_COOPERATIVE 16

// `pointers` is an array of pointers to values, and nothing is mapped.
#define OMPTARGET_KERNEL_IS_PTR_ARGS 32

#define OMPTARGET_KERNEL_STRICT_BLOCKS 64

#define OMPTARGET_KERNEL_STRICT_THREADS 128

#define OMPTARGET_MODE_BARE 0

#define OMPTARGET_MODE_GENERIC 1

#define OMPTARGET_MODE_SPMD 2

#define OMPTARGET_MODE_GENERIC_SPMD 3

// AMD's compilers used 4 and 5 for what they now number 6 and 7.
#define OMPTARGET_MODE_AMD_OLD_NO_LOOP 4

#define OMPTARGET_MODE_AMD_OLD_BIG_JUMP_LOOP 5

#define OMPTARGET_MODE_SPMD_NO_LOOP 6

#define OMPTARGET_MODE_AMD_BIG_JUMP_LOOP 7

#define OMPTARGET_MODE_AMD_XTEAM_REDUCTION 8

// The device code for one architecture: an ELF file, PTX text, or LLVM's offload container around one.
typedef struct __tgt_device_image {
    const void *image_start;
    const void *image_end;
    // Entries of either layout.
    const void *entries_begin;
    const void *entries_end;
} __tgt_device_image;

// All the device code of one executable or shared library.
typedef struct __tgt_bin_desc {
    int32_t num_device_images;
    const struct __tgt_device_image *device_images;
    // Entries of either layout.
    const void *host_entries_begin;
    const void *host_entries_end;
} __tgt_bin_desc;

// The source location that compilers pass to libomp and to this library.
typedef struct ident_t {
    int32_t reserved_1;
    int32_t flags;
    int32_t reserved_2;
    int32_t reserved_3;
    // `;file;function;line;column;;`
    const char *source;
} ident_t;

// The arguments of a target region.
typedef struct KernelArgsTy {
    // 1 to 5. Version 1 ends after `trip_count`.
    uint32_t version;
    uint32_t num_args;
    void **base_pointers;
    void *const *pointers;
    const int64_t *sizes;
    // `OMPTARGET_MAP_*` bits.
    const int64_t *types;
    // May be null.
    const char *const *names;
    // May be null.
    const void *const *mappers;
    uint64_t trip_count;
    // `OMPTARGET_KERNEL_*` bits.
    uint64_t flags;
    uint32_t num_teams[3];
    uint32_t thread_limit[3];
    uint32_t dynamic_shared_bytes;
} KernelArgsTy;

// libomp's record of one dependence. An `omp_depend_t` points at one.
typedef struct kmp_depend_info_t {
    size_t address;
    size_t len;
    uint8_t flags;
} kmp_depend_info_t;

typedef struct interop_ctx_t {
    uint32_t version;
    // Bit 0: the object is for a `dispatch` construct, and the runtime owns it. Bit 1: `nowait`.
    uint32_t flags;
    int32_t gtid;
} interop_ctx_t;

// The dependences of an `interop` directive, for `__tgt_interop_get`, `_use60` and `_release`.
typedef struct dep_pack_t {
    int32_t count;
    const struct kmp_depend_info_t *list;
    int32_t noalias_count;
    const struct kmp_depend_info_t *noalias_list;
} dep_pack_t;

// Device memory that a launch owns until it completes.
typedef struct __tgt_async_block {
    uint64_t address;
    // How the memory cache finds the block again; zero for no block.
    uint64_t lease;
} __tgt_async_block;

// What a kernel from clang 18 to 22 finds behind its first argument.
typedef struct KernelLaunchEnvironmentTy {
    uint32_t reduction_count;
    uint32_t reduction_iteration_count;
    uint64_t reduction_buffer;
} KernelLaunchEnvironmentTy;

// What a kernel from clang 23 finds behind its last argument.
typedef struct KernelLaunchEnvironment23Ty {
    uint64_t reduction_buffer;
    uint64_t shared_fallback;
    uint32_t reduction_teams_done;
    uint32_t dynamic_shared_bytes;
    // 0 if the shared memory is real, 1 if there is none, 2 if it is at `shared_fallback`.
    uint8_t shared_fallback_used;
} KernelLaunchEnvironment23Ty;

// The same in development builds of clang 23 that pass `KernelArgs` version 4 and still have two counters.
typedef struct KernelLaunchEnvironmentV4 {
    uint64_t reduction_buffer;
    uint64_t shared_fallback;
    uint32_t reduction_count;
    uint32_t reduction_iteration_count;
    uint32_t dynamic_shared_bytes;
    uint8_t shared_fallback_used;
} KernelLaunchEnvironmentV4;

typedef union __tgt_launch_environment {
    struct KernelLaunchEnvironmentTy up_to_22;
    struct KernelLaunchEnvironment23Ty from_23;
    struct KernelLaunchEnvironmentV4 version_4;
} __tgt_launch_environment;

// A launch in flight. The handle that libomp polls for a `nowait` region points at one.
//
// Only `queue` is shared with LLVM's struct of this name, whose other members are C++ objects.
typedef struct __tgt_async_info {
    // The `CUstream` or `hipStream_t`; null on the CPU device.
    void *queue;
    // The private copies, and the scratch memory.
    struct __tgt_async_block blocks[2];
    // The source of the environment's copy to the device.
    union __tgt_launch_environment launch_environment;
} __tgt_async_info;

// A back end's handle to a loaded image.
typedef struct __tgt_device_binary {
    size_t handle;
} __tgt_device_binary;

// The symbol `__omp_rtl_device_environment`. In clang 16 it ends after `dynamic_shared_bytes`.
typedef struct DeviceEnvironmentTy {
    uint32_t debug_kind;
    uint32_t num_devices;
    uint32_t device_num;
    uint32_t dynamic_shared_bytes;
    uint64_t clock_frequency;
    // Pairs of a host and a device address, sorted by the first.
    uint64_t indirect_call_table;
    uint64_t indirect_call_table_size;
    uint64_t hardware_parallelism;
} DeviceEnvironmentTy;

// A device's handles in its own programming model.
typedef struct __tgt_device_info {
    void *context;
    void *device;
    void *platform;
} __tgt_device_info;

// The symbol `<kernel>_kernel_environment`, from clang 18 on. Limits of zero or less are unset.
typedef struct KernelEnvironmentTy {
    uint8_t use_generic_state_machine;
    uint8_t may_use_nested_parallelism;
    // `OMPTARGET_MODE_*`.
    uint8_t mode;
    int32_t min_threads;
    int32_t max_threads;
    int32_t min_teams;
    int32_t max_teams;
    int32_t reduction_data_size;
    // Clang 23 drops this field, and the two device pointers move up by eight bytes.
    int32_t reduction_buffer_length;
    uint64_t ident;
    uint64_t dynamic_environment;
} KernelEnvironmentTy;

// The parameters of a kernel-language launch.
typedef struct KernelLaunchParamsTy {
    uint32_t num_args;
    // One pointer to each argument's value.
    void **args;
} KernelLaunchParamsTy;

// An offload entry as clang 20 and later emit it.
typedef struct __tgt_offload_entry {
    // Zero.
    uint64_t reserved;
    // One.
    uint16_t version;
    // The language that the entry belongs to: `OMPTARGET_ENTRY_KIND_OPENMP`, or another that shares the table.
    uint16_t kind;
    uint32_t flags;
    // A variable's host address, or the key that a kernel is launched by.
    void *address;
    // The symbol in the device image.
    const char *name;
    // Zero for a kernel.
    uint64_t size;
    uint64_t data;
    void *aux_address;
} __tgt_offload_entry;

// The parameters of a kernel-language launch from clang 20 to 22.
typedef struct PackedLaunchParamsTy {
    size_t size;
    // The arguments, laid out as a C struct.
    const void *data;
    const void *unused;
} PackedLaunchParamsTy;

// One dimension of a strided section; an `OMPTARGET_MAP_NON_CONTIG` item points at an array of them.
typedef struct __tgt_target_non_contig {
    uint64_t offset;
    uint64_t count;
    uint64_t stride;
} __tgt_target_non_contig;

// An offload entry as clang 19 and earlier emit it.
typedef struct __tgt_short_offload_entry {
    void *address;
    const char *name;
    uint64_t size;
    uint32_t flags;
    uint32_t data;
} __tgt_short_offload_entry;

// A range of offload entries.
typedef struct __tgt_target_table {
    const void *entries_begin;
    const void *entries_end;
} __tgt_target_table;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes the images and entries of an executable or library known. They must stay valid until it is unregistered.
//
// # Safety
// `descriptor` must be null, or stay valid with its images and entries until it is unregistered.
void __tgt_register_lib(const struct __tgt_bin_desc *descriptor);

// Unloads the images from every device, unless the process is exiting.
void __tgt_unregister_lib(const struct __tgt_bin_desc *descriptor);

// Reports a translation unit's `OMPTARGET_REQUIRES_*` bits. Clang 19 and later use an entry instead.
void __tgt_register_requires(int64_t flags);

// Reads the settings and starts the tools. Registration does this too.
void __tgt_rtl_init(void);

// Has no effect: the runtime stays usable until the process ends.
void __tgt_rtl_deinit(void);

// Starts every device now, and not at its first use.
void __tgt_init_all_rtls(void);

// Runs the region that `key` identifies. Device -1 is the default one. `teams` is -1 without a `teams` construct;
// otherwise, like `threads`, 0 leaves the choice to the runtime.
//
// # Safety
// `location` must be null or valid. `arguments` must be null, or a struct of its `version` whose arrays have
// `num_args` elements that suit the kernel.
int32_t __tgt_target_kernel(const struct ident_t *location,
                            int64_t device,
                            int32_t teams,
                            int32_t threads,
                            const void *key,
                            const struct KernelArgsTy *arguments);

// # Safety
// `location` must be null or valid. `arguments` must be null, or a struct of its `version` whose arrays have
// `num_args` elements that suit the kernel.
int32_t __tgt_target_kernel_nowait(const struct ident_t *location,
                                   int64_t device,
                                   int32_t teams,
                                   int32_t threads,
                                   const void *key,
                                   const struct KernelArgsTy *arguments);

// libomp calls this only for a task whose async handle is set, which this library never does.
void __tgt_target_nowait_query(void **handle);

// The form of `__tgt_target_kernel` that older compilers use. Its kernel takes no launch environment.
//
// # Safety
// `location` must be null or valid. Each array must be null or have `count` elements that suit the kernel.
int32_t __tgt_target_teams_mapper(const struct ident_t *location,
                                  int64_t device,
                                  const void *key,
                                  int32_t count,
                                  void **base_pointers,
                                  void *const *pointers,
                                  const int64_t *sizes,
                                  const int64_t *types,
                                  const char *const *names,
                                  const void *const *mappers,
                                  int32_t teams,
                                  int32_t threads);

// # Safety
// `location` must be null or valid. Each array must be null or have `count` elements that suit the kernel.
int32_t __tgt_target_teams_nowait_mapper(const struct ident_t *location,
                                         int64_t device,
                                         const void *key,
                                         int32_t count,
                                         void **base_pointers,
                                         void *const *pointers,
                                         const int64_t *sizes,
                                         const int64_t *types,
                                         const char *const *names,
                                         const void *const *mappers,
                                         int32_t teams,
                                         int32_t threads);

// # Safety
// Each array must be null or have `count` elements that suit the kernel.
int32_t __tgt_target_teams(int64_t device,
                           const void *key,
                           int32_t count,
                           void **base_pointers,
                           void *const *pointers,
                           const int64_t *sizes,
                           const int64_t *types,
                           int32_t teams,
                           int32_t threads);

// # Safety
// Each array must be null or have `count` elements that suit the kernel.
int32_t __tgt_target_teams_nowait(int64_t device,
                                  const void *key,
                                  int32_t count,
                                  void **base_pointers,
                                  void *const *pointers,
                                  const int64_t *sizes,
                                  const int64_t *types,
                                  int32_t teams,
                                  int32_t threads);

// # Safety
// `location` must be null or valid. Each array must be null or have `count` elements that suit the kernel.
int32_t __tgt_target_mapper(const struct ident_t *location,
                            int64_t device,
                            const void *key,
                            int32_t count,
                            void **base_pointers,
                            void *const *pointers,
                            const int64_t *sizes,
                            const int64_t *types,
                            const char *const *names,
                            const void *const *mappers);

// # Safety
// `location` must be null or valid. Each array must be null or have `count` elements that suit the kernel.
int32_t __tgt_target_nowait_mapper(const struct ident_t *location,
                                   int64_t device,
                                   const void *key,
                                   int32_t count,
                                   void **base_pointers,
                                   void *const *pointers,
                                   const int64_t *sizes,
                                   const int64_t *types,
                                   const char *const *names,
                                   const void *const *mappers);

// # Safety
// Each array must be null or have `count` elements that suit the kernel.
int32_t __tgt_target(int64_t device,
                     const void *key,
                     int32_t count,
                     void **base_pointers,
                     void *const *pointers,
                     const int64_t *sizes,
                     const int64_t *types);

// # Safety
// Each array must be null or have `count` elements that suit the kernel.
int32_t __tgt_target_nowait(int64_t device,
                            const void *key,
                            int32_t count,
                            void **base_pointers,
                            void *const *pointers,
                            const int64_t *sizes,
                            const int64_t *types);

// Gives the trip count of this thread's next launch through one of the older forms.
void __kmpc_push_target_tripcount_mapper(const struct ident_t *_location, int64_t _device, uint64_t trip_count);

void __kmpc_push_target_tripcount(int64_t device, uint64_t trip_count);

// Always fails. Only LLVM's replay program calls it, with a signature that changes from release to release.
int32_t __tgt_activate_record_replay(void);

// Always fails, as `__tgt_activate_record_replay` does.
int32_t __tgt_target_kernel_replay(void);

// `target enter data`, and the start of `target data`. Device -1 is the default one.
//
// # Safety
// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
// be valid for its map type.
void __tgt_target_data_begin_mapper(const struct ident_t *location,
                                    int64_t device,
                                    int32_t count,
                                    void **base_pointers,
                                    void *const *pointers,
                                    const int64_t *sizes,
                                    const int64_t *types,
                                    const char *const *names,
                                    const void *const *mappers);

// # Safety
// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
// be valid for its map type.
void __tgt_target_data_begin_nowait_mapper(const struct ident_t *location,
                                           int64_t device,
                                           int32_t count,
                                           void **base_pointers,
                                           void *const *pointers,
                                           const int64_t *sizes,
                                           const int64_t *types,
                                           const char *const *names,
                                           const void *const *mappers);

// # Safety
// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
void __tgt_target_data_begin(int64_t device,
                             int32_t count,
                             void **base_pointers,
                             void *const *pointers,
                             const int64_t *sizes,
                             const int64_t *types);

// # Safety
// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
void __tgt_target_data_begin_nowait(int64_t device,
                                    int32_t count,
                                    void **base_pointers,
                                    void *const *pointers,
                                    const int64_t *sizes,
                                    const int64_t *types);

// `target exit data`, and the end of `target data`.
//
// # Safety
// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
// be valid for its map type.
void __tgt_target_data_end_mapper(const struct ident_t *location,
                                  int64_t device,
                                  int32_t count,
                                  void **base_pointers,
                                  void *const *pointers,
                                  const int64_t *sizes,
                                  const int64_t *types,
                                  const char *const *names,
                                  const void *const *mappers);

// # Safety
// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
// be valid for its map type.
void __tgt_target_data_end_nowait_mapper(const struct ident_t *location,
                                         int64_t device,
                                         int32_t count,
                                         void **base_pointers,
                                         void *const *pointers,
                                         const int64_t *sizes,
                                         const int64_t *types,
                                         const char *const *names,
                                         const void *const *mappers);

// # Safety
// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
void __tgt_target_data_end(int64_t device,
                           int32_t count,
                           void **base_pointers,
                           void *const *pointers,
                           const int64_t *sizes,
                           const int64_t *types);

// # Safety
// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
void __tgt_target_data_end_nowait(int64_t device,
                                  int32_t count,
                                  void **base_pointers,
                                  void *const *pointers,
                                  const int64_t *sizes,
                                  const int64_t *types);

// `target update`.
//
// # Safety
// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
// be valid for its map type.
void __tgt_target_data_update_mapper(const struct ident_t *location,
                                     int64_t device,
                                     int32_t count,
                                     void **base_pointers,
                                     void *const *pointers,
                                     const int64_t *sizes,
                                     const int64_t *types,
                                     const char *const *names,
                                     const void *const *mappers);

// # Safety
// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
// be valid for its map type.
void __tgt_target_data_update_nowait_mapper(const struct ident_t *location,
                                            int64_t device,
                                            int32_t count,
                                            void **base_pointers,
                                            void *const *pointers,
                                            const int64_t *sizes,
                                            const int64_t *types,
                                            const char *const *names,
                                            const void *const *mappers);

// # Safety
// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
void __tgt_target_data_update(int64_t device,
                              int32_t count,
                              void **base_pointers,
                              void *const *pointers,
                              const int64_t *sizes,
                              const int64_t *types);

// # Safety
// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
void __tgt_target_data_update_nowait(int64_t device,
                                     int32_t count,
                                     void **base_pointers,
                                     void *const *pointers,
                                     const int64_t *sizes,
                                     const int64_t *types);

// Adds one item to what the running mapper maps.
//
// # Safety
// `handle` must be null or the running mapper's, `begin` must be valid for `size` bytes, and `name` null or a C
// string.
void __tgt_push_mapper_component(void *handle,
                                 void *base,
                                 void *begin,
                                 int64_t size,
                                 int64_t map_type,
                                 const char *name);

// # Safety
// `handle` must be null or the running mapper's.
int64_t __tgt_mapper_num_components(void *handle);

void *omp_target_alloc(size_t size, int32_t device);

// # Safety
// Nothing may use `pointer` afterwards. If `device` is the host, `pointer` must be null or allocated there.
void omp_target_free(void *pointer, int32_t device);

void *llvm_omp_target_alloc_device(size_t size, int32_t device);

// # Safety
// Nothing may use `pointer` afterwards. If `device` is the host, `pointer` must be null or allocated there.
void llvm_omp_target_free_device(void *pointer, int32_t device);

void *llvm_omp_target_alloc_host(size_t size, int32_t device);

// # Safety
// Nothing may use `pointer` afterwards. If `device` is the host, `pointer` must be null or allocated there.
void llvm_omp_target_free_host(void *pointer, int32_t device);

void *llvm_omp_target_alloc_shared(size_t size, int32_t device);

// # Safety
// Nothing may use `pointer` afterwards. If `device` is the host, `pointer` must be null or allocated there.
void llvm_omp_target_free_shared(void *pointer, int32_t device);

// Null: only a GPU kernel has dynamic shared memory, and its image has its own version of this routine.
void *llvm_omp_target_dynamic_shared_alloc(void);

// Pins host memory, and returns the address by which the device reaches it.
void *llvm_omp_target_lock_mem(void *pointer, size_t size, int32_t device);

void llvm_omp_target_unlock_mem(void *pointer, int32_t device);

int32_t omp_target_is_present(const void *pointer, int32_t device);

void *omp_get_mapped_ptr(const void *pointer, int32_t device);

int32_t omp_target_is_accessible(const void *pointer, size_t size, int32_t device);

int32_t omp_target_associate_ptr(const void *host,
                                 const void *device_pointer,
                                 size_t size,
                                 size_t offset,
                                 int32_t device);

int32_t omp_target_disassociate_ptr(const void *host, int32_t device);

// # Safety
// `to` and `from` must be valid on their devices for `length` bytes after their offsets.
int32_t omp_target_memcpy(void *to,
                          const void *from,
                          size_t length,
                          size_t to_offset,
                          size_t from_offset,
                          int32_t to_device,
                          int32_t from_device);

// # Safety
// `to` and `from` must be valid on their devices for `length` bytes after their offsets, until the task ends.
// `depend_objects` must be null or have `depend_count` elements.
int32_t omp_target_memcpy_async(void *to,
                                const void *from,
                                size_t length,
                                size_t to_offset,
                                size_t from_offset,
                                int32_t to_device,
                                int32_t from_device,
                                int32_t depend_count,
                                void **depend_objects);

// With two null pointers, returns the most dimensions supported.
//
// # Safety
// Each array must be null or have `rank` elements. `to` and `from` must be valid on their devices for the volume.
int32_t omp_target_memcpy_rect(void *to,
                               const void *from,
                               size_t element_size,
                               int32_t rank,
                               const size_t *volume,
                               const size_t *to_offsets,
                               const size_t *from_offsets,
                               const size_t *to_dimensions,
                               const size_t *from_dimensions,
                               int32_t to_device,
                               int32_t from_device);

// # Safety
// Each array must be null or have `rank` elements. `to` and `from` must be valid on their devices for the volume,
// until the task ends. `depend_objects` must be null or have `depend_count` elements.
int32_t omp_target_memcpy_rect_async(void *to,
                                     const void *from,
                                     size_t element_size,
                                     int32_t rank,
                                     const size_t *volume,
                                     const size_t *to_offsets,
                                     const size_t *from_offsets,
                                     const size_t *to_dimensions,
                                     const size_t *from_dimensions,
                                     int32_t to_device,
                                     int32_t from_device,
                                     int32_t depend_count,
                                     void **depend_objects);

// Returns `pointer`, or null on an error.
//
// # Safety
// `pointer` must be valid on `device` for `length` bytes.
void *omp_target_memset(void *pointer, int32_t value, size_t length, int32_t device);

// # Safety
// `pointer` must be valid on `device` for `length` bytes, until the task ends. `depend_objects` must be null or have
// `depend_count` elements.
void *omp_target_memset_async(void *pointer,
                              int32_t value,
                              size_t length,
                              int32_t device,
                              int32_t depend_count,
                              void **depend_objects);

// What libomp's `omp_get_num_devices` asks first.
int32_t __tgt_get_num_devices(void);

int32_t omp_get_num_devices(void);

int32_t omp_get_initial_device(void);

// The host's number. Each device's copy of an image has a version of its own.
int32_t omp_get_device_num(void);

const char *omp_get_uid_from_device(int32_t device);

// # Safety
// `uid` must be null or a C string.
int32_t omp_get_device_from_uid(const char *uid);

// What libomp's `omp_pause_resource` calls for a device. Kind 1 is soft and 2 is hard.
int32_t tgt_pause_resource(int32_t kind, int32_t device);

// Replaces the bits of `LIBOMPTARGET_INFO`.
void __tgt_set_info_flag(uint32_t flags);

// Describes a device on standard output. Returns 1 if it did.
int32_t __tgt_print_device_info(int64_t device);

// Lists each started device's mappings on standard output.
void ompx_dump_mapping_tables(void);

// Adds a handler that sees each RPC request from a GPU kernel before offramp does. It is given LLVM 23's
// `rpc::Server::Port` and the warp's width, and returns 0 if it served the request or 0x1001 to pass it on.
//
// # Safety
// `callback` must follow the RPC protocol, and stay loaded while kernels make requests.
void __tgt_register_rpc_callback(uint32_t (*callback)(void*, uint32_t));

// # Safety
// `object` must be null or writable, and `dependences` must be null or have `count` elements.
void __tgt_interop_init(const struct ident_t *_location,
                        int32_t _thread,
                        void **object,
                        int32_t _interop_type,
                        int32_t device,
                        int32_t count,
                        const struct kmp_depend_info_t *dependences,
                        int32_t _nowait);

// # Safety
// `object` must be null or writable, and `dependences` must be null or have `count` elements.
void __tgt_interop_use(const struct ident_t *_location,
                       int32_t _thread,
                       void **object,
                       int32_t _device,
                       int32_t count,
                       const struct kmp_depend_info_t *dependences,
                       int32_t _nowait);

// # Safety
// `object` must be null or writable, and `dependences` must be null or have `count` elements.
void __tgt_interop_destroy(const struct ident_t *_location,
                           int32_t _thread,
                           void **object,
                           int32_t _device,
                           int32_t count,
                           const struct kmp_depend_info_t *dependences,
                           int32_t _nowait);

// A device has one foreign runtime, so the preferences choose nothing.
//
// # Safety
// `context` and `dependences` must each be null or valid.
void *__tgt_interop_get(const struct ident_t *_location,
                        int32_t _interop_type,
                        int64_t device,
                        int32_t _preference_count,
                        const void *_preferences,
                        const struct interop_ctx_t *context,
                        const struct dep_pack_t *dependences);

// # Safety
// `dependences` must be null or valid.
int32_t __tgt_interop_use60(const struct ident_t *_location,
                            void *object,
                            const struct interop_ctx_t *_context,
                            const struct dep_pack_t *dependences);

// # Safety
// `dependences` must be null or valid.
int32_t __tgt_interop_release(const struct ident_t *_location,
                              void *object,
                              const struct interop_ctx_t *_context,
                              const struct dep_pack_t *dependences);

// What libomp calls at a `taskwait` or barrier: drains the objects made for this thread's `dispatch` constructs.
void __tgt_target_sync(const struct ident_t *_location, int32_t thread, void *_task, void *_event);

// Calls `callback(object, data)` when the object is next used or destroyed, after its stream has drained.
int32_t ompx_interop_add_completion_callback(void *object, void (*callback)(void *object, void *data), void *data);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
