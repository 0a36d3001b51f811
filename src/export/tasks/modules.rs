//! The launch API's devices, modules and persistent mappings.

use super::decode::{decode_map_type, decode_module_handle};
use super::ffi::{
    borrow_c_string, borrow_non_null, borrow_output, call_with_status, initialize_runtime, read_versioned_struct,
};
use crate::abi::*;
use crate::backend::{Feature, Platform};
use crate::error::{ErrorKind, Result};
use crate::event::ConstructKind;
use crate::launch::BlockLimits;
use crate::runtime::constructs;
use crate::runtime::modules;
use crate::source::SourceLocation;
use std::ffi::{c_char, c_void};
use std::ptr::{from_ref, null};

const PLATFORMS: [(u32, Platform); 3] = [
    (OFFRAMP_PLATFORM_CPU, Platform::Host),
    (OFFRAMP_PLATFORM_CUDA, Platform::Cuda),
    (OFFRAMP_PLATFORM_HIP, Platform::Hip),
];

/// Finds the OpenMP device number of a platform's `index`th device, giving it one if it has none yet.
///
/// # Safety
/// `device` must be null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_device_open(platform: u32, index: u32, device: *mut i32) -> i32 {
    // SAFETY: `device` is checked for null, and is otherwise writable.
    unsafe {
        call_with_status("offramp_device_open", || {
            let device = borrow_output(device)?;
            let Some(&(_, platform)) = PLATFORMS.iter().find(|(number, _)| *number == platform) else {
                bail!(InvalidArgument: "the platform {platform} is not known");
            };
            initialize_runtime()?;
            *device = modules::open_device(platform, index as usize)?.number as i32;
            Ok(())
        })
    }
}

/// Starts a device and fills in everything after `properties->struct_size`.
///
/// # Safety
/// `properties` must be null or writable for `struct_size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_device_describe(device: i32, properties: *mut DeviceProperties) -> i32 {
    // SAFETY: `properties` is checked for null and for its size before it is written.
    unsafe {
        call_with_status("offramp_device_describe", || {
            let struct_size = read_versioned_struct(properties, "the properties")?.struct_size;
            let device = &modules::require_device(device)?.ensure_initialized()?.device;
            let (device_properties, limits) = (&device.properties, BlockLimits::for_function(device, None));
            let features = [
                (OFFRAMP_HAS_COOPERATIVE_LAUNCH, Feature::CooperativeLaunch),
                (OFFRAMP_HAS_CLUSTERS, Feature::Clusters),
                (OFFRAMP_HAS_TENSOR_MAPS, Feature::TensorMaps),
            ];
            let mut architecture = [0; _];
            let name = device_properties.architecture.to_string();
            architecture.iter_mut().rev().skip(1).rev().zip(name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
            *properties = DeviceProperties {
                struct_size,
                platform: PLATFORMS
                    .iter()
                    .find(|(_, platform)| *platform == device_properties.platform)
                    .expect("all listed")
                    .0,
                features: features
                    .iter()
                    .filter(|(_, feature)| device.supports_feature(*feature))
                    .map(|(bit, _)| bit)
                    .sum(),
                warp: device_properties.limits.warp_size,
                max_block_threads: limits.threads,
                max_shared_bytes: limits.shared_bytes,
                memory: device_properties.memory_bytes as u64,
                architecture,
            };
            Ok(())
        })
    }
}

/// Loads a copy of a cubin, PTX, an AMD code object or an x86-64 shared object, and runs its constructors.
///
/// # Safety
/// `image` must be null or have `size` bytes, and `module` must be null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_module_load(
    device: i32,
    image: *const c_void,
    size: usize,
    module: *mut *const ModuleHandle,
) -> i32 {
    // SAFETY: both pointers are checked for null, and `image` has `size` bytes.
    unsafe {
        call_with_status("offramp_module_load", || {
            let (module, start) = (borrow_output(module)?, from_ref(borrow_non_null(image.cast::<u8>(), "the image")?));
            let bytes = borrow_c_bytes(start, start.wrapping_add(size), "image")
                .map_err(ErrorKind::InvalidArgument.reclassify_error())?;
            initialize_runtime()?;
            let device = Some(device).filter(|&device| device != OFFRAMP_ANY_DEVICE);
            *module = from_ref(modules::load_module(device, bytes.to_vec())?).cast();
            Ok(())
        })
    }
}

/// The OpenMP number of the module's device.
///
/// # Safety
/// `module` must be null or loaded, and `device` null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_module_device(module: *const ModuleHandle, device: *mut i32) -> i32 {
    // SAFETY: both pointers are checked for null, and are otherwise valid.
    unsafe {
        call_with_status("offramp_module_device", || {
            *borrow_output(device)? = decode_module_handle(module)?.slot.number as i32;
            Ok(())
        })
    }
}

/// The kernel lasts as long as its module.
///
/// # Safety
/// `module` must be null or loaded, `name` null or a C string, and `kernel` null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_module_kernel(
    module: *const ModuleHandle,
    name: *const c_char,
    kernel: *mut *const KernelHandle,
) -> i32 {
    // SAFETY: each pointer is checked for null, and is otherwise valid.
    unsafe {
        call_with_status("offramp_module_kernel", || {
            let kernel = borrow_output(kernel)?;
            *kernel = from_ref(decode_module_handle(module)?.find_kernel(borrow_c_string(name, "the name")?)?).cast();
            Ok(())
        })
    }
}

/// A variable's device address, and its size unless `size` is null.
///
/// # Safety
/// `module` must be null or loaded, `name` null or a C string, and `address` and `size` null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_module_global(
    module: *const ModuleHandle,
    name: *const c_char,
    address: *mut *mut c_void,
    size: *mut usize,
) -> i32 {
    // SAFETY: each pointer is checked for null, and is otherwise valid.
    unsafe {
        call_with_status("offramp_module_global", || {
            let address = borrow_output(address)?;
            let (found, variable) = decode_module_handle(module)?.find_variable(borrow_c_string(name, "the name")?)?;
            *address = found.as_ptr();
            if !size.is_null() {
                *size = variable.size;
            }
            Ok(())
        })
    }
}

/// Runs the destructors and frees the module. While a submission or a plan uses it, this returns `OFFRAMP_INVALID` instead.
///
/// # Safety
/// `module` must be null or loaded. After success neither it nor its kernels may be used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_module_unload(module: *const ModuleHandle) -> i32 {
    // SAFETY: `module` is checked for null, so it is loaded, and it is not used again.
    unsafe { call_with_status("offramp_module_unload", || modules::unload_module(decode_module_handle(module)?)) }
}

/// As `target enter data`: a new mapping is filled unless `kind` is `OFFRAMP_ARGUMENT_WRITE`.
///
/// # Safety
/// `data` must be valid for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_map(device: i32, data: *const c_void, size: usize, kind: u32) -> i32 {
    // SAFETY: `data` is valid for `size` bytes.
    unsafe {
        call_with_status("offramp_map", || {
            run_data_construct(ConstructKind::EnterData, device, data, size, decode_map_type(kind)? & MapType::TO)
        })
    }
}

/// As `target exit data`: a mapping that ends is copied back unless `kind` is `OFFRAMP_ARGUMENT_READ`.
///
/// # Safety
/// `data` must be valid for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_unmap(device: i32, data: *mut c_void, size: usize, kind: u32) -> i32 {
    // SAFETY: `data` is valid for `size` bytes.
    unsafe {
        call_with_status("offramp_unmap", || {
            run_data_construct(ConstructKind::ExitData, device, data, size, decode_map_type(kind)? & MapType::FROM)
        })
    }
}

/// # Safety
/// `data` must be valid for `size` bytes.
unsafe fn run_data_construct(
    kind: ConstructKind,
    device: i32,
    data: *const c_void,
    size: usize,
    map: MapType,
) -> Result<()> {
    // SAFETY: `data` is valid for `size` bytes.
    unsafe {
        modules::require_device(device)?;
        let (mut pointer, size, map) = (data.cast_mut(), size as i64, map.bits() as i64);
        let arguments = Arguments::new(1, &raw mut pointer, &raw const pointer, &size, &map, null(), null());
        constructs::run_data_construct(kind, SourceLocation::default(), device.into(), &arguments, false)
    }
}
