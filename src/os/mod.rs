//! The operating system, the dynamic loader and the processor, with no knowledge of OpenMP or of devices.

pub mod exit;
pub mod fork;
pub mod imports;
pub mod loader;
pub mod memory_limits;
pub mod page_access;
pub mod pages;
pub mod sanitizers;
pub mod sync;
pub mod thread;
pub mod workers;
pub mod x86_64;
