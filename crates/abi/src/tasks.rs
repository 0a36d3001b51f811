//! The structs of the launch API. Each begins with its own size, and a field that is left zero has its default.

use std::ffi::{c_char, c_void};

pub const OFFRAMP_OK: i32 = 0;
/// The call is wrong on any device, or exceeds a limit of this one.
pub const OFFRAMP_INVALID: i32 = 1;
pub const OFFRAMP_NOT_FOUND: i32 = 2;
/// The device, its driver or this version of the library cannot do it.
pub const OFFRAMP_UNSUPPORTED: i32 = 3;
pub const OFFRAMP_OUT_OF_MEMORY: i32 = 4;
/// The driver, the kernel or a mapping failed.
pub const OFFRAMP_FAILED: i32 = 5;
/// From `offramp_poll`: no error, but the tasks are still running.
pub const OFFRAMP_NOT_READY: i32 = 6;

pub const OFFRAMP_PLATFORM_CPU: u32 = 0;
pub const OFFRAMP_PLATFORM_CUDA: u32 = 1;
pub const OFFRAMP_PLATFORM_HIP: u32 = 2;

/// For `offramp_module_load`: the first device that can run the image.
pub const OFFRAMP_ANY_DEVICE: i32 = -1;

pub const OFFRAMP_HAS_COOPERATIVE_LAUNCH: u32 = 1;
pub const OFFRAMP_HAS_CLUSTERS: u32 = 2;
pub const OFFRAMP_HAS_TENSOR_MAPS: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceProperties {
    pub struct_size: u32,
    /// `OFFRAMP_PLATFORM_*`.
    pub platform: u32,
    /// `OFFRAMP_HAS_*` bits.
    pub features: u32,
    pub warp: u32,
    pub max_block_threads: u32,
    pub max_shared_bytes: u32,
    pub memory: u64,
    /// What to compile for: `x86_64`, `sm_90`, `gfx90a:sramecc+:xnack-`.
    pub architecture: [c_char; 64],
}
assert_layout!(DeviceProperties, 96, 8, {
    struct_size: 0, platform: 4, features: 8, warp: 12, max_block_threads: 16, max_shared_bytes: 20, memory: 24,
    architecture: 32,
});

/// The `size` bytes at `data` are passed by value.
pub const OFFRAMP_ARGUMENT_VALUE: u32 = 0;
/// The `size` bytes at `data` are mapped as by `map(to:)`, and their device address is passed.
pub const OFFRAMP_ARGUMENT_READ: u32 = 1;
/// As by `map(from:)`.
pub const OFFRAMP_ARGUMENT_WRITE: u32 = 2;
/// As by `map(tofrom:)`.
pub const OFFRAMP_ARGUMENT_READ_WRITE: u32 = 3;
/// `data` itself is passed.
pub const OFFRAMP_ARGUMENT_DEVICE_POINTER: u32 = 4;
/// The address of the task's scratch memory is passed.
pub const OFFRAMP_ARGUMENT_SCRATCH: u32 = 5;
/// The bytes of scratch memory for each thread are passed as a `uint64_t`.
pub const OFFRAMP_ARGUMENT_SCRATCH_STRIDE: u32 = 6;
/// The offset of the stack with the index `size` in a thread's scratch memory is passed as a `uint64_t`.
pub const OFFRAMP_ARGUMENT_STACK_OFFSET: u32 = 7;
/// The number of entries of the stack with the index `size` is passed as a `uint64_t`.
pub const OFFRAMP_ARGUMENT_STACK_DEPTH: u32 = 8;
/// In a plan: what a launch binds to the slot with the index `size` is passed.
pub const OFFRAMP_ARGUMENT_SLOT: u32 = 16;

/// A tiled view of a buffer. The fields are the parameters of `cuTensorMapEncodeTiled`, and take CUDA's numbers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TensorMap {
    pub struct_size: u32,
    pub data_type: u32,
    /// 1 to 5.
    pub rank: u32,
    pub interleave: u32,
    pub swizzle: u32,
    pub l2_promotion: u32,
    pub out_of_bounds_fill: u32,
    /// In elements, innermost first.
    pub dimensions: [u64; 5],
    /// In bytes, for each dimension but the innermost.
    pub strides: [u64; 4],
    pub tile: [u32; 5],
    /// Zero means 1.
    pub element_strides: [u32; 5],
}
assert_layout!(TensorMap, 144, 8, {
    struct_size: 0, data_type: 4, rank: 8, interleave: 12, swizzle: 16, l2_promotion: 20, out_of_bounds_fill: 24,
    dimensions: 32, strides: 72, tile: 104, element_strides: 124,
});

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TaskArgument {
    pub struct_size: u32,
    /// `OFFRAMP_ARGUMENT_*`.
    pub kind: u32,
    pub data: *const c_void,
    pub size: usize,
    /// A value's alignment, at most 64. Zero means the largest power of two up to 8 that divides `size`.
    pub align: u32,
    pub pointer_count: u32,
    /// Where a value holds host pointers, which are replaced by the addresses of their device copies.
    pub pointer_offsets: *const usize,
    /// If set, a buffer or device pointer, or a slot that has one, is passed as a 128-byte tensor map.
    pub tensor_map: *const TensorMap,
}
assert_layout!(TaskArgument, 48, 8, {
    struct_size: 0, kind: 4, data: 8, size: 16, align: 24, pointer_count: 28, pointer_offsets: 32, tensor_map: 40,
});

/// Pushes `value`.
pub const OFFRAMP_NODE_CONSTANT: u32 = 0;
/// Pushes the integer at `offset` in the value that is bound to `slot`, or in the device memory that is.
pub const OFFRAMP_NODE_SLOT: u32 = 1;
/// Pushes the integer at `offset` from the device address `address`.
pub const OFFRAMP_NODE_LOAD: u32 = 2;
/// This and the following operations pop the right operand, then the left one, and push the result.
pub const OFFRAMP_NODE_ADD: u32 = 3;
pub const OFFRAMP_NODE_SUBTRACT: u32 = 4;
pub const OFFRAMP_NODE_MULTIPLY: u32 = 5;
/// Rounds toward positive infinity. The divisor must be positive.
pub const OFFRAMP_NODE_DIVIDE_UP: u32 = 6;
pub const OFFRAMP_NODE_MIN: u32 = 7;
pub const OFFRAMP_NODE_MAX: u32 = 8;

pub const OFFRAMP_INT32: u32 = 0;
pub const OFFRAMP_UINT32: u32 = 1;
pub const OFFRAMP_INT64: u32 = 2;
pub const OFFRAMP_UINT64: u32 = 3;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ExpressionNode {
    /// `OFFRAMP_NODE_*`.
    pub operation: u32,
    /// `OFFRAMP_INT32`, `OFFRAMP_UINT32`, `OFFRAMP_INT64` or `OFFRAMP_UINT64`.
    pub integer_type: u32,
    pub slot: u32,
    /// In bytes.
    pub offset: u32,
    pub value: i64,
    pub address: *const c_void,
}
assert_layout!(ExpressionNode, 32, 8, { operation: 0, integer_type: 4, slot: 8, offset: 12, value: 16, address: 24 });

/// Nodes in post-order, evaluated in `int64_t`. With none, the field that the expression would replace applies.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SizeExpression {
    pub nodes: *const ExpressionNode,
    pub node_count: usize,
}
assert_layout!(SizeExpression, 16, 8, { nodes: 0, node_count: 8 });

/// An array in each thread's scratch memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct StackDescription {
    pub struct_size: u32,
    /// A power of two, at most 256. Zero means the largest power of two up to 8 that divides `entry_bytes`.
    pub align: u32,
    pub entry_bytes: usize,
    /// The number of entries if `depth` has no nodes.
    pub depth_bound: i64,
    pub depth: SizeExpression,
}
assert_layout!(StackDescription, 40, 8, { struct_size: 0, align: 4, entry_bytes: 8, depth_bound: 16, depth: 24 });

/// A task's stacks, and expressions that replace its fields of the same names.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TaskSizes {
    pub struct_size: u32,
    pub stack_count: u32,
    /// They follow the task's `scratch_stride` bytes in each thread's scratch memory.
    pub stacks: *const StackDescription,
    pub grid: [SizeExpression; 3],
    pub scratch_begin: SizeExpression,
    pub scratch_end: SizeExpression,
}
assert_layout!(TaskSizes, 96, 8, {
    struct_size: 0, stack_count: 4, stacks: 8, grid: 16, scratch_begin: 64, scratch_end: 80,
});

/// All blocks of the grid run at once, so they may wait for one another.
pub const OFFRAMP_TASK_COOPERATIVE: u32 = 1;
/// The kernel is correct for any one-dimensional grid and block, so `offramp tune` may choose others.
pub const OFFRAMP_TASK_TUNABLE: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TaskDescription {
    pub struct_size: u32,
    /// 0 is serial. Neighbouring tasks with different other numbers may overlap.
    pub group: u32,
    /// From `offramp_module_kernel`.
    pub kernel: *const KernelHandle,
    pub arguments: *const TaskArgument,
    pub argument_count: u32,
    /// `OFFRAMP_TASK_*` bits.
    pub flags: u32,
    /// In blocks. With `grid[0]` zero the task is skipped; any other zero here and in the next two fields means 1.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// In blocks.
    pub cluster: [u32; 3],
    pub shared_bytes: u32,
    /// If set, the device address of three numbers that replace `grid`. If any is zero, the task is skipped.
    pub grid_on_device: *const u32,
    /// Bytes of scratch memory for each of `scratch_end - scratch_begin` threads.
    pub scratch_stride: usize,
    pub scratch_begin: i64,
    pub scratch_end: i64,
    /// If set, the device address of a number that replaces `scratch_begin`.
    pub scratch_begin_on_device: *const i32,
    /// If set, the device address of a number that replaces `scratch_end`.
    pub scratch_end_on_device: *const i32,
    pub sizes: *const TaskSizes,
}
assert_layout!(TaskDescription, 128, 8, {
    struct_size: 0, group: 4, kernel: 8, arguments: 16, argument_count: 24, flags: 28, grid: 32, block: 44, cluster: 56,
    shared_bytes: 68, grid_on_device: 72, scratch_stride: 80, scratch_begin: 88, scratch_end: 96,
    scratch_begin_on_device: 104, scratch_end_on_device: 112, sizes: 120,
});

/// The tasks run after the earlier work of `stream`, and before its later work.
pub const OFFRAMP_ORDER_STREAM: u32 = 1;

/// What a submission runs after.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SubmissionOrder {
    pub struct_size: u32,
    /// `OFFRAMP_ORDER_*` bits.
    pub flags: u32,
    /// Submissions that have not been waited for. Null elements are ignored.
    pub after: *const *mut SubmissionHandle,
    pub after_count: usize,
    /// With `OFFRAMP_ORDER_STREAM`: a `CUstream` or `hipStream_t` of the tasks' device. Null is the default stream.
    pub stream: *mut c_void,
}
assert_layout!(SubmissionOrder, 32, 8, { struct_size: 0, flags: 4, after: 8, after_count: 16, stream: 24 });

pub struct PlanHandle;
pub struct ModuleHandle;
pub struct KernelHandle;
pub struct SubmissionHandle;

/// One variable in a kernel's dynamic shared memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SharedBlock {
    pub struct_size: u32,
    pub size: u32,
    /// A power of two, at most 1024.
    pub align: u32,
    /// The result.
    pub offset: u32,
}
assert_layout!(SharedBlock, 16, 4, { struct_size: 0, size: 4, align: 8, offset: 12 });

/// A CPU kernel is `void kernel(const void *arguments, const offramp_block *block)`. It is called once for each block,
/// and loops over the block's threads itself. The arguments are laid out as a C struct.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BlockContext {
    pub struct_size: u32,
    /// The block's place in the grid.
    pub index: [u32; 3],
    pub grid: [u32; 3],
    pub threads: [u32; 3],
    /// This block's own, uninitialised, and aligned to 1024 bytes.
    pub shared: *mut c_void,
    pub shared_bytes: usize,
}
assert_layout!(BlockContext, 56, 8, { struct_size: 0, index: 4, grid: 16, threads: 28, shared: 40, shared_bytes: 48 });
