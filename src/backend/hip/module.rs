//! Loads a code object so that it behaves as it does under LLVM's runtime, which uses HSA and not HIP.

use super::Hip;
use crate::backend::gpu::api::{self, call};
use crate::backend::gpu::{LoadedModule, Vendor, get_device_attribute};
use crate::backend::{DeviceAccess, Module};
use crate::config;
use crate::error::{Result, write_diagnostic};
use crate::image::Image;
use std::ffi::{CStr, c_int};

/// LLVM's default for a dynamic stack. HIP's is 1 KiB, and nothing detects an overflow.
const DEFAULT_STACK_BYTES: usize = 16 << 10;
/// `hipRuntimeGetVersion` of ROCm 7.0. Earlier releases accept a larger stack, and give the default one.
const FIRST_VERSION_WITH_LARGE_STACKS: c_int = 70_000_000;
const HOST_NATIVE_ATOMICS: c_int = 15;

/// MessagePack text and a replacement of the same length.
type Patch = (&'static [u8], &'static [u8]);

/// HIP runs kernels of these kinds while it loads and unloads, before the heap and the RPC client can be set up. It
/// takes any other kind for an ordinary kernel.
const LIFECYCLE_PATCHES: [Patch; 2] =
    [(b"\xa5.kind\xa4init", b"\xa5.kind\xa4ctor"), (b"\xa5.kind\xa4fini", b"\xa5.kind\xa4dtor")];
/// Clang 19's kernels all ask for a hostcall buffer and never use it. HIP refuses them without PCIe atomics, but sets
/// the replacement argument to zero.
const HOSTCALL_PATCH: Patch = (b"\xb6hidden_hostcall_buffer", b"\xb6hidden_global_offset_x");

impl Hip {
    pub(super) fn load_code_object(&self, device: c_int, image: &Image) -> Result<LoadedModule> {
        if image.elf.as_ref().is_some_and(|elf| elf.uses_amd_dynamic_stack()) {
            self.reserve_dynamic_stack().map_err(|error| error.add_context("setting the size of a dynamic stack"))?;
        }
        let is_openmp = image.find_symbol(b"__omp_rtl_device_environment").is_some();
        let drops_hostcall =
            is_openmp && get_device_attribute(self, device, HOST_NATIVE_ATOMICS).is_ok_and(|value| value == 0);
        let patched =
            patch_metadata(image, LIFECYCLE_PATCHES.into_iter().chain(drops_hostcall.then_some(HOSTCALL_PATCH)));
        let (bytes, mut module) = (patched.as_deref().unwrap_or(image.bytes), std::ptr::null_mut());
        // SAFETY: HIP finds the length from the section table, whose bounds were checked when the image was parsed.
        unsafe { call!(self, self.vendor_api.module_load, &mut module, bytes.as_ptr()) }?;
        Ok((module, patched))
    }

    fn reserve_dynamic_stack(&self) -> Result<()> {
        let (mut current_bytes, mut version) = (0, c_int::MAX);
        // SAFETY: each query writes one integer, and the last call takes no pointers.
        unsafe {
            match config::get_config().stack_size {
                Some(bytes) if bytes > DEFAULT_STACK_BYTES => {
                    self.try_query(|| self.vendor_api.runtime_version.function.map(|get| get(&mut version)));
                    if version < FIRST_VERSION_WITH_LARGE_STACKS {
                        write_diagnostic(format_args!(
                            "offramp: warning: LIBOMPTARGET_STACK_SIZE is {bytes}, but before ROCm 7 HIP limits a \
                             dynamic stack to {DEFAULT_STACK_BYTES} bytes"
                        ));
                    }
                }
                Some(_) => {}
                None => {
                    let get_limit = self.vendor_api.get_limit.function;
                    self.try_query(|| get_limit.map(|get| get(&mut current_bytes, api::LIMIT_STACK_SIZE)));
                    if current_bytes < DEFAULT_STACK_BYTES {
                        let set_limit = self.common_api.set_limit.require_symbol()?;
                        call!(self, set_limit, api::LIMIT_STACK_SIZE, DEFAULT_STACK_BYTES)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// A copy of the image with `patches` applied to its metadata, or `None` if none applies.
fn patch_metadata(image: &Image, patches: impl Iterator<Item = Patch>) -> Option<Vec<u8>> {
    let metadata = image.elf.as_ref()?.amd_metadata_bytes;
    let mut copy = None;
    for (text, replacement) in patches {
        for found in metadata.windows(text.len()).filter(|window| *window == text) {
            let offset = found.as_ptr() as usize - image.bytes.as_ptr() as usize;
            copy.get_or_insert_with(|| image.bytes.to_vec())[offset..][..text.len()].copy_from_slice(replacement);
        }
    }
    copy
}

pub fn run_if_present(module: &dyn Module, access: &dyn DeviceAccess, kernel: &CStr) -> Result<()> {
    module.find_function(kernel)?.map_or(Ok(()), |_| access.run_kernel(kernel))
}
