//! The callbacks for devices and their images.

use super::interface::{Callbacks, NO_ADDRESS};
use super::tracing::{self, DeviceTrace};
use crate::event::Event;
use crate::runtime::devices;
use once_cell::race::OnceBox;
use std::ffi::{CString, c_int};
use std::ptr::null;

/// By device number. The address of each is the tool's handle for the device.
static TRACES: [OnceBox<DeviceTrace>; 256] = [const { OnceBox::new() }; _];

pub fn find_trace(device: c_int) -> Option<&'static DeviceTrace> {
    TRACES.get(device as usize)?.get()
}

pub fn dispatch_callbacks(callbacks: &Callbacks, number: usize, event: &Event) {
    let device = number as c_int;
    match *event {
        Event::DeviceStarted => {
            let (Some(callback), Some(slot)) = (callbacks.device_initialize(), devices::iter_devices().nth(number))
            else {
                return;
            };
            // Never freed, since tools keep the pointer.
            let kind = CString::new(slot.get_properties().architecture.to_string()).unwrap_or_default().into_raw();
            let limits = &slot.get_properties().limits;
            let processor_count = match limits.resident_warps * limits.warp_size {
                0 | 1 => crate::os::thread::count_allowed_processors(),
                resident_threads => resident_threads as usize,
            };
            let trace = TRACES[number].get_or_init(|| Box::new(DeviceTrace::new(device, processor_count as c_int)));
            // SAFETY: the arguments are as the specification describes them.
            unsafe { callback(device, kind, std::ptr::from_ref(trace).cast(), tracing::find_entry_point, null()) };
        }
        Event::ImageLoaded { image, .. } => {
            let (Some(callback), start) = (callbacks.device_load(), image.as_ptr()) else { return };
            // SAFETY: the arguments are those that the specification gives for an image without a file.
            unsafe { callback(device, null(), -1, NO_ADDRESS, image.len(), start.cast(), NO_ADDRESS, start as u64) };
        }
        Event::ImageUnloading { image, .. } => {
            let Some(callback) = callbacks.device_unload() else { return };
            // SAFETY: the arguments are plain numbers.
            unsafe { callback(device, image.as_ptr() as u64) };
        }
        _ => {}
    }
}

pub fn finalize_devices(callbacks: &Callbacks) {
    TRACES.iter().filter_map(OnceBox::get).for_each(|trace| _ = tracing::stop_trace(trace));
    let Some(callback) = callbacks.device_finalize() else { return };
    for slot in devices::iter_devices().filter(|slot| slot.get_if_started().is_some()) {
        // SAFETY: the argument is a plain number.
        unsafe { callback(slot.number as c_int) };
    }
}
