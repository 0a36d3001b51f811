//! Creates a plan through the C API, and launches it with new values. `docs/plans.md` has the commands.
//!
//! The declarations mirror `include/offramp.h`; a larger program would generate them with bindgen.

use std::error::Error;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

type Handle = *mut c_void;

const ANY_DEVICE: i32 = -1;
const VALUE: u32 = 0;
const READ_WRITE: u32 = 3;
const SLOT: u32 = 16;

#[repr(C)]
#[derive(Default)]
struct Argument {
    struct_size: u32,
    kind: u32,
    data: *const c_void,
    size: usize,
    align: u32,
    pointer_count: u32,
    pointer_offsets: *const usize,
    tensor_map: *const c_void,
}

#[repr(C)]
#[derive(Default)]
struct Task {
    struct_size: u32,
    group: u32,
    kernel: Handle,
    arguments: *const Argument,
    argument_count: u32,
    flags: u32,
    grid: [u32; 3],
    block: [u32; 3],
    cluster: [u32; 3],
    shared_bytes: u32,
    grid_on_device: *const u32,
    scratch_stride: usize,
    scratch_range: [i64; 2],
    scratch_range_on_device: [*const i32; 2],
    sizes: *const c_void,
}

#[link(name = "omptarget")]
unsafe extern "C" {
    fn offramp_last_error() -> *const c_char;
    fn offramp_module_load(device: i32, image: *const u8, size: usize, module: &mut Handle) -> i32;
    fn offramp_module_kernel(module: Handle, name: *const c_char, kernel: &mut Handle) -> i32;
    fn offramp_module_unload(module: Handle) -> i32;
    fn offramp_plan_create(
        tasks: *const Task,
        task_count: usize,
        slots: *const Argument,
        slot_count: usize,
        plan: &mut Handle,
    ) -> i32;
    fn offramp_plan_launch(
        plan: Handle,
        bindings: *const Argument,
        binding_count: usize,
        order: *const c_void,
        submission: *mut Handle,
    ) -> i32;
    fn offramp_plan_destroy(plan: Handle) -> i32;
}

fn check_status(status: i32) -> Result<(), String> {
    // SAFETY: the text is a C string that lasts until this thread's next failure.
    if status == 0 { Ok(()) } else { Err(unsafe { CStr::from_ptr(offramp_last_error()) }.to_string_lossy().into()) }
}

fn make_argument<T>(kind: u32, data: *const T, size: usize) -> Argument {
    Argument { struct_size: size_of::<Argument>() as u32, kind, data: data.cast(), size, ..Default::default() }
}

fn main() -> Result<(), Box<dyn Error>> {
    let image = std::fs::read(std::env::args().nth(1).ok_or("usage: plan IMAGE")?)?;
    let (mut module, mut kernel, mut plan) = (null_mut(), null_mut(), null_mut());
    let (mut x, mut y, count) = ([1f32; 1000], [0f32; 1000], 1000u32);
    let mut make_bindings = |factor: &f32| {
        let [x, y] = [&mut x, &mut y].map(|array| make_argument(READ_WRITE, array.as_mut_ptr(), size_of_val(array)));
        [x, y, make_argument(VALUE, factor, size_of_val(factor))]
    };
    // SAFETY: each pointer is valid for its call, and the arguments suit the kernel.
    unsafe {
        check_status(offramp_module_load(ANY_DEVICE, image.as_ptr(), image.len(), &mut module))?;
        check_status(offramp_module_kernel(module, c"add_scaled".as_ptr(), &mut kernel))?;

        // y += factor * x, and then x += factor * y.
        let use_slot = |index| make_argument(SLOT, null::<()>(), index);
        let arguments = [[1, 0], [0, 1]]
            .map(|[to, from]| [use_slot(to), use_slot(from), use_slot(2), make_argument(VALUE, &count, 4)]);
        let tasks = arguments.each_ref().map(|arguments| Task {
            struct_size: size_of::<Task>() as u32,
            kernel,
            arguments: arguments.as_ptr(),
            argument_count: arguments.len() as u32,
            grid: [count.div_ceil(128), 1, 1],
            block: [128, 1, 1],
            ..Default::default()
        });
        let slots = make_bindings(&0.0);
        check_status(offramp_plan_create(tasks.as_ptr(), tasks.len(), slots.as_ptr(), slots.len(), &mut plan))?;
        for factor in [1.0, 2.0, 3.0] {
            let bindings = make_bindings(&factor);
            check_status(offramp_plan_launch(plan, bindings.as_ptr(), bindings.len(), null(), null_mut()))?;
        }
        check_status(offramp_plan_destroy(plan))?;
        check_status(offramp_module_unload(module))?;
    }
    println!("x sums to {} and y to {}", x.iter().sum::<f32>(), y.iter().sum::<f32>());
    Ok(())
}
