//! What a kernel needs both for a launch and as a node of a graph.

use super::api::Handle;
use super::driver::Driver;
use crate::backend::Function;
use crate::error::Result;
use crate::image::Parameter;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// What a kernel may use without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// By function: the dynamic shared memory that it has been allowed, where that is above the default.
#[derive(Default)]
pub struct SharedMemoryLimits(Mutex<FxHashMap<usize, u32>>);

impl SharedMemoryLimits {
    /// Opts in to more shared memory than the default, unless the kernel has been allowed as much already.
    #[inline]
    pub fn reserve_bytes(&self, driver: &Driver, function: &Function, bytes: u32) -> Result<()> {
        if bytes > 0 && bytes.saturating_add(function.static_shared_bytes) > DEFAULT_SHARED_BYTES {
            let mut allowed = self.0.lock();
            if allowed.get(&function.handle).is_none_or(|&allowed| allowed < bytes) {
                let _context = driver.enter_context()?;
                // SAFETY: the function is loaded.
                unsafe { driver.vendor.set_max_dynamic_shared_bytes(function.handle as Handle, bytes) }?;
                allowed.insert(function.handle, bytes);
            }
        }
        Ok(())
    }

    pub fn forget_function(&self, handle: Handle) {
        self.0.lock().remove(&(handle as usize));
    }
}

/// A pointer to each argument.
pub struct ArgumentPointers(SmallVec<Handle, 32>);

impl ArgumentPointers {
    #[inline]
    pub fn new(parameters: &[usize], layout: &[Parameter]) -> Self {
        Self(layout.iter().map(|parameter| (parameters.as_ptr() as usize + parameter.offset) as Handle).collect())
    }

    /// Null for a kernel without parameters.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut Handle {
        if self.0.is_empty() { std::ptr::null_mut() } else { self.0.as_mut_ptr() }
    }
}
