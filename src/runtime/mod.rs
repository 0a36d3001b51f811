//! The process's one runtime: registered images, the device list, the fallback policy, and calls into libomp.

pub mod constructs;
pub mod deferral;
pub mod device_memory;
mod device_slot;
pub mod devices;
pub mod interop;
pub mod kernel_language;
mod kernel_table;
pub mod libomp;
mod loaded_images;
pub mod modules;
pub mod pinning;
pub mod plans;
pub mod registration;
pub mod registry;
pub mod target_tasks;
pub mod tasks;
pub mod transfer;

pub use device_slot::DeviceSlot;
