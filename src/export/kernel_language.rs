//! What `kernel<<<grid, block>>>(arguments)` calls when compiled with `-foffload-via-llvm`.

use super::unwrap_or_report;
use crate::abi::Dim3;
use crate::address::HostAddr;
use crate::launch::LaunchRequest;
use crate::runtime::kernel_language::{self, Parameters};
use std::cell::RefCell;
use std::ffi::c_void;

const LAUNCHED: u32 = 0;
const FAILED: u32 = 1;
const DEFAULT_DEVICE: i64 = -1;

type Configuration = (Dim3, Dim3, usize, *mut c_void);

// A stack, since evaluating one launch's arguments may launch another kernel. It has no destructor, so that static
// objects' destructors can launch too, and it holds no memory while it is empty and shallow.
thread_local! {
    static CONFIGURATIONS: RefCell<std::mem::ManuallyDrop<smallvec::SmallVec<Configuration, 8>>> = RefCell::default();
}

#[unsafe(no_mangle)]
pub extern "C" fn __llvmPushCallConfiguration(
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: *mut c_void,
) -> u32 {
    CONFIGURATIONS.with_borrow_mut(|stack| stack.push((grid, block, shared_bytes, stream)));
    LAUNCHED
}

/// Pops the configuration that this thread pushed last.
///
/// # Safety
/// `grid`, `block`, `shared_bytes` and `stream` must each be null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __llvmPopCallConfiguration(
    grid: *mut Dim3,
    block: *mut Dim3,
    shared_bytes: *mut usize,
    stream: *mut *mut c_void,
) -> u32 {
    // SAFETY: the four pointers are checked for null, and are otherwise writable.
    unsafe {
        let pop = || {
            if grid.is_null() || block.is_null() || shared_bytes.is_null() || stream.is_null() {
                bail!(
                    "a pointer is null: grid {grid:p}, block {block:p}, shared_bytes {shared_bytes:p}, stream {stream:p}"
                );
            }
            let popped = CONFIGURATIONS.with_borrow_mut(|stack| stack.pop());
            // The compiler's stub launches whatever it finds here, and an empty grid is refused.
            let empty = Dim3 { x: 0, y: 0, z: 0 };
            (*grid, *block, *shared_bytes, *stream) = popped.unwrap_or((empty, empty, 0, std::ptr::null_mut()));
            popped.map(|_| LAUNCHED).ok_or_else(|| error!("no configuration was pushed"))
        };
        unwrap_or_report("__llvmPopCallConfiguration", FAILED, pop())
    }
}

/// Launches a kernel on `stream` of the default device; see docs/launch-api.md for when it waits. `parameters` points at a
/// `PackedLaunchParamsTy` or a `KernelLaunchParamsTy`. After an error it prints the cause and returns 1.
///
/// # Safety
/// `parameters` must be null or hold the arguments of the kernel `key`, and `stream` must be null or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llvmLaunchKernel(
    key: *const c_void,
    grid: Dim3,
    block: Dim3,
    parameters: *const c_void,
    shared_bytes: usize,
    stream: *mut c_void,
) -> u32 {
    // SAFETY: `parameters` is null or holds the kernel's arguments.
    unsafe {
        let launch = || {
            if grid.x == 0 || block.x == 0 {
                bail!("the grid or the block is empty: grid.x is {} and block.x is {}", grid.x, block.x);
            }
            let [teams, threads] = [grid, block].map(|Dim3 { x, y, z }| [x, y, z]);
            let shared_bytes = shared_bytes.try_into().unwrap_or(u32::MAX);
            let request = LaunchRequest {
                teams,
                threads,
                strict_teams: true,
                strict_threads: true,
                shared_bytes,
                ..LaunchRequest::default()
            };
            let launched = kernel_language::launch_kernel(
                DEFAULT_DEVICE,
                HostAddr::of(key),
                &request,
                Parameters::Block(parameters),
                Some(stream as usize),
            );
            if launched? { Ok(LAUNCHED) } else { bail!("there is no device to run on") }
        };
        unwrap_or_report("llvmLaunchKernel", FAILED, launch())
    }
}
