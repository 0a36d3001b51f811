//! CUDA-style launches of registered kernels. Each is a list of one task.

use super::tasks::TaskList;
use super::{DeviceSlot, deferral, devices, registry};
use crate::abi::{KernelLaunchParams, PackedLaunchParams, borrow_c_array};
use crate::address::HostAddr;
use crate::backend::LaunchConfig;
use crate::error::Result;
use crate::image::{Elf, Parameter};
use crate::launch::{GridKernel, LaunchRequest, Operand, Order, SharedFallback, Task, choose_geometry};
use crate::os::loader::find_object_path;
use crate::os::sync::SpinMutex;
use std::ffi::c_void;

#[derive(Clone, Copy)]
pub enum Parameters {
    /// A [`PackedLaunchParams`] or a [`KernelLaunchParams`], with nothing to say which.
    Block(*const c_void),
    /// A pointer to each argument.
    Pointers(*const *mut c_void, u32),
}

/// Returns false if there is no device to run it. Without a `stream` it waits for the kernel.
///
/// # Safety
/// `parameters` must hold one value of the right size for each parameter of the kernel `key`, and `stream` must be the
/// default stream, 0, or a live one of the device.
pub unsafe fn launch_kernel(
    device: i64,
    key: HostAddr,
    request: &LaunchRequest,
    parameters: Parameters,
    stream: Option<usize>,
) -> Result<bool> {
    let Some(slot) = devices::select_for_construct(device)? else { return Ok(false) };
    let mut list = TaskList::new(slot)?;
    // SAFETY: a program cannot unload a library while it runs that library's kernel.
    let kernel = unsafe { slot.find_kernel(key) }.map_err(|error| error.add_context(slot))?;
    let added = GridKernel::new(kernel)
        // SAFETY: `parameters` suit the kernel.
        .and_then(|kernel| unsafe { add_task(&mut list, slot, kernel, key, request, parameters) });
    added.map_err(|error| error.add_context(format_args!("kernel {} on {slot}", kernel.name.to_string_lossy())))?;
    let environment = list.submission.get_environment();
    let is_deferred = stream.is_some_and(|stream| deferral::can_defer_stream_launch(environment, kernel, stream));
    // SAFETY: the one task has copies of `parameters`, which suit its kernel.
    unsafe { list.start_tasks(&Order { stream, ..Order::default() }) }
        .and_then(|()| if is_deferred { list.defer_completion() } else { list.finish_tasks() })
        .map(|()| true)
        .map_err(|error| error.add_context(slot))
}

/// # Safety
/// `parameters` must hold one value of the right size for each parameter of `kernel`.
unsafe fn add_task(
    list: &mut TaskList,
    slot: &DeviceSlot,
    kernel: GridKernel,
    key: HostAddr,
    request: &LaunchRequest,
    parameters: Parameters,
) -> Result<()> {
    let Some(layout) = kernel.layout else {
        bail!(Unsupported: "kernel-language launches are unsupported on the CPU device");
    };
    let (dimensions, fallback) = choose_geometry(&slot.get_properties().limits, kernel.kernel.get_details()?, request)?;
    if fallback == Some(SharedFallback::GlobalMemory) {
        bail!(Unsupported: "{} bytes of dynamic shared memory do not fit, and only an OpenMP kernel can use global memory", request.shared_bytes);
    }
    let config = LaunchConfig::new(dimensions, request.cooperative);
    let task = Task { kernel, config, group: 0, is_tunable: false, sizes: None };
    // SAFETY: `parameters` match `layout`, which is the kernel's.
    let source = unsafe { Source::decode_parameters(key, layout, parameters) }?;
    list.submission.add_task(task, |submission| {
        layout.iter().enumerate().try_for_each(|(index, parameter)| {
            let start = match source {
                Source::Packed(bytes) => bytes[parameter.offset..].as_ptr(),
                Source::Pointers(pointers) => pointers[index].cast_const().cast(),
            };
            // SAFETY: `start` is the argument's value, of the parameter's size, and a value maps nothing.
            unsafe {
                let bytes = borrow_c_array(start, parameter.size, "an argument's bytes")?;
                submission.add_operand(&kernel, Operand::Value { bytes, align: 1, pointers: &[] })
            }
        })
    })
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Packed(&'a [u8]),
    Pointers(&'a [*mut c_void]),
}

impl Source<'_> {
    /// # Safety
    /// `parameters` must be null or hold the arguments that `layout` describes, for as long as the result lives.
    unsafe fn decode_parameters(key: HostAddr, layout: &[Parameter], parameters: Parameters) -> Result<Self> {
        let (count, end) = (layout.len(), layout.last().map_or(0, |last| last.get_end_offset()));
        // SAFETY: `parameters` is checked for null. Both kinds of block begin with a number that fits 32 bits, then a pointer.
        unsafe {
            let (pointers, given) = match parameters {
                Parameters::Pointers(pointers, given) => (pointers, given as usize),
                Parameters::Block(_) if count == 0 => return Ok(Self::Pointers(&[])),
                Parameters::Block(block) if block.is_null() => bail!(InvalidArgument: "its parameters are null"),
                Parameters::Block(block) => {
                    let KernelLaunchParams { num_args: number, args } = block.cast::<KernelLaunchParams>().read();
                    let number = number as usize;
                    // If every parameter is one byte, the count and the size are the same number.
                    if number == count && (end != count || uses_argument_pointers(key)?) {
                        (args.cast_const(), number)
                    } else if (end..=end.next_multiple_of(16)).contains(&number) {
                        let data = (*block.cast::<PackedLaunchParams>()).data;
                        return Ok(Self::Packed(borrow_c_array(data.cast(), end, "parameters")?));
                    } else {
                        bail!(InvalidArgument: "it takes {count} arguments in {end} bytes, and {number} is neither");
                    }
                }
            };
            if given != count {
                bail!(InvalidArgument: "it takes {count} arguments, not {given}");
            }
            Ok(Self::Pointers(borrow_c_array(pointers, count, "arguments")?))
        }
    }
}

/// Whether clang 23 or later built the executable or library that holds `key`. GPU images do not say.
#[cold]
fn uses_argument_pointers(key: HostAddr) -> Result<bool> {
    /// Results by kernel key and registry generation.
    static CACHE: SpinMutex<Vec<((HostAddr, u64), bool)>> = SpinMutex::new(Vec::new());
    let cache_key = (key, registry::get_generation());
    if let Some(&(_, result)) = CACHE.lock().iter().find(|(cached_key, _)| *cached_key == cache_key) {
        return Ok(result);
    }
    let Some(major) =
        find_object_path(key.0).and_then(|file| Elf::from_bytes(&std::fs::read(file).ok()?).ok()?.clang_major)
    else {
        bail!(Unsupported: "with only one-byte parameters, the program needs its .comment section");
    };
    let result = crate::abi::CompilerAbi::passes_argument_pointers(major);
    let mut cache = CACHE.lock();
    cache.retain(|((_, generation), _)| *generation == cache_key.1);
    cache.push((cache_key, result));
    Ok(result)
}
