//! Interop objects, which expose a device's stream and context to other libraries.

use super::{DeviceSlot, deferral, devices};
use crate::abi::DeviceInfo;
use crate::backend::NativeStream;
use crate::device::Queue;
use crate::error::Result;
use crate::os::sync::SpinMutex;
use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub type Callback = unsafe extern "C" fn(*mut c_void, *mut c_void);

pub struct Interop {
    slot: &'static DeviceSlot,
    native: Option<DeviceInfo>,
    /// Clang asks for the same type with `init(target)` as with `init(target, targetsync)`, so each object has one.
    stream: NativeStream,
    queue: parking_lot::Mutex<Queue>,
    callbacks: parking_lot::Mutex<Vec<(Callback, usize)>>,
    /// The thread on whose behalf the runtime keeps the object, for `dispatch` constructs.
    owner: Option<i32>,
}

// SAFETY: the native handles are opaque values that any thread may use.
unsafe impl Send for Interop {}
// SAFETY: the native handles are never written, and the other mutable fields are behind locks.
unsafe impl Sync for Interop {}

/// A handle is the address of one of these, so a stale one is recognised and not followed.
static LIVE_OBJECTS: SpinMutex<Vec<Arc<Interop>>> = SpinMutex::new(Vec::new());
/// libomp asks for the owned objects from its spin loop, which must not take a lock when there have been none.
static HAS_OWNED_OBJECTS: AtomicBool = AtomicBool::new(false);

pub enum PropertyValue {
    Int(isize),
    Pointer(*mut c_void),
    Text(&'static CStr),
    /// The property exists, but not for this device.
    Missing,
}

/// The standard properties, from `omp_ipr_fr_id` (-1) down: the name and the C type of each.
pub const PROPERTIES: [(&CStr, &CStr); 9] = [
    (c"fr_id", c"omp_interop_fr_t"),
    (c"fr_name", c"const char *"),
    (c"vendor", c"int"),
    (c"vendor_name", c"const char *"),
    (c"device_num", c"int"),
    (c"platform", c"void *"),
    (c"device", c"void *"),
    (c"device_context", c"void *"),
    (c"targetsync", c"void *"),
];

/// Returns the object's handle, which is null for the host.
pub fn create_object(device: i64, owner: Option<i32>) -> Result<*mut c_void> {
    let Some(slot) = devices::select_for_construct(device)? else { return Ok(std::ptr::null_mut()) };
    let is_reusable =
        |object: &&Arc<Interop>| owner.is_some() && (object.owner, object.slot.number) == (owner, slot.number);
    if let Some(object) = LIVE_OBJECTS.lock().iter().find(is_reusable) {
        return Ok(object.get_handle());
    }
    let device = &slot.ensure_initialized().map_err(|error| error.add_context(slot))?.device;
    deferral::expose_memory(device, "an interop object exposed a stream")?;
    let mut queue = Queue::new(device);
    let (native, stream) = (device.get_streams().map(|streams| streams.get_native_handles()), queue.get_stream()?);
    let object = Arc::new(Interop { slot, native, stream, queue: queue.into(), callbacks: Default::default(), owner });
    HAS_OWNED_OBJECTS.fetch_or(owner.is_some(), Relaxed);
    LIVE_OBJECTS.lock().push(object.clone());
    Ok(object.get_handle())
}

pub fn find_object(handle: *const c_void) -> Result<Arc<Interop>> {
    let object = LIVE_OBJECTS.lock().iter().rfind(|object| object.get_handle().cast_const() == handle).cloned();
    object.ok_or_else(|| error!("{handle:p} is not an interop object, or has been destroyed"))
}

pub(super) fn lock_for_fork() -> impl Sized {
    LIVE_OBJECTS.lock()
}

/// Drains the objects that the runtime keeps for a thread.
pub fn synchronize_owned_objects(thread: i32) -> Result<()> {
    if !HAS_OWNED_OBJECTS.load(Relaxed) {
        return Ok(());
    }
    let owned: Vec<_> = LIVE_OBJECTS.lock().iter().filter(|object| object.owner == Some(thread)).cloned().collect();
    owned.iter().try_for_each(|object| object.synchronize_stream())
}

impl Interop {
    fn get_handle(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// Waits for what the program has put on the stream, then calls the completion callbacks.
    pub fn synchronize_stream(&self) -> Result<()> {
        let mut queue = self.queue.lock();
        queue.get_stream().and_then(|_| queue.synchronize_stream()).map_err(|error| error.add_context(self.slot))?;
        drop(queue);
        let callbacks = std::mem::take(&mut *self.callbacks.lock());
        // SAFETY: the program gave each callback together with its data.
        callbacks.into_iter().for_each(|(callback, data)| unsafe { callback(self.get_handle(), data as *mut c_void) });
        Ok(())
    }

    pub fn destroy_object(&self) -> Result<()> {
        self.synchronize_stream()?;
        LIVE_OBJECTS.lock().retain(|object| object.get_handle() != self.get_handle());
        Ok(())
    }

    pub fn add_completion_callback(&self, callback: Callback, data: *mut c_void) {
        self.callbacks.lock().push((callback, data as usize));
    }

    /// `index` is into [`PROPERTIES`].
    pub fn get_property(&self, index: usize) -> PropertyValue {
        let (runtime, runtime_name, vendor, vendor_name) = self.slot.get_properties().platform.get_interop_identity();
        match (index, self.native) {
            (0, _) => PropertyValue::Int(runtime),
            (1, _) => PropertyValue::Text(runtime_name),
            (2, _) => PropertyValue::Int(vendor),
            (3, _) => PropertyValue::Text(vendor_name),
            (4, _) => PropertyValue::Int(self.slot.number as isize),
            (6, Some(native)) => PropertyValue::Pointer(native.device),
            (7, Some(native)) if !native.context.is_null() => PropertyValue::Pointer(native.context),
            (8, Some(_)) => PropertyValue::Pointer(self.stream.as_ptr()),
            _ => PropertyValue::Missing,
        }
    }
}
