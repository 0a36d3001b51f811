//! The present table and OpenMP's mapping rules.
//!
//! The rules are applied to a construct as a whole, as the specification words them, and not item by item:
//! - Absent items that overlap become one mapping, so the order of clauses does not matter.
//! - A mapping's reference count moves once per construct, so MEMBER_OF indexes are never needed.
//! - An item is copied in if this construct created its mapping, and out if this construct removes it.
//!
//! A construct plans under the table's lock and copies after releasing it. Meanwhile the mappings that it is filling,
//! patching or copying back are *busy*. A construct that finds a busy mapping has changed nothing yet; it waits and
//! retries. So no thread sees a partly initialized mapping, and waits cannot form a cycle.

mod address_map;
mod attach;
mod construct;
mod decode;
mod enter;
mod entry;
mod exit;
mod host_memory;
mod mapper;
mod messages;
mod queries;
mod shared_ranges;
mod strided;
mod table;
mod transfers;
mod unified;
mod update;

#[cfg(all(test, feature = "shuttle"))]
mod interleavings;

pub use construct::Construct;
pub use enter::Scope;
pub use queries::MappingInfo;

use crate::device::Device;
use crate::os::sync::ShardedRwLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use table::PresentTable;

/// A device and what is mapped to it.
pub struct DataEnvironment {
    pub device: Device,
    table: ShardedRwLock<PresentTable>,
    /// Whether a construct has ever had to wait for another's mapping.
    is_contended: AtomicBool,
    /// `requires unified_shared_memory`: kernels use host memory, except for what is mapped `close`.
    unified_memory: AtomicBool,
}

impl DataEnvironment {
    pub fn new(device: Device) -> Self {
        Self { device, table: ShardedRwLock::default(), is_contended: false.into(), unified_memory: false.into() }
    }

    pub fn use_unified_memory(&self) {
        self.unified_memory.store(true, Relaxed);
    }

    pub fn is_unified(&self) -> bool {
        self.unified_memory.load(Relaxed)
    }

    pub fn is_contended(&self) -> bool {
        self.is_contended.load(Relaxed)
    }

    #[cold]
    fn wait_for_entry(&self, entry: entry::EntryRef) {
        self.is_contended.store(true, Relaxed);
        crate::os::sync::wait_until(|| !entry.load_state().is_busy());
    }

    /// Locks the table and the pool. Call the result on each side of the fork, with true in the child.
    pub fn lock_for_fork(&'static self) -> impl FnOnce(bool) + use<> {
        let mut table = self.table.write();
        let unlock_pool = self.device.lock_for_fork();
        move |in_child| {
            unlock_pool(in_child);
            if in_child {
                table.forget_readers();
                table.discard_running_constructs();
            }
        }
    }
}
