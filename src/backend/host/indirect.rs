//! Calls through host function pointers and vtables, on a CPU device.
//!
//! A kernel can call a host function, but that uses the host's globals. So an address is translated where the compiler
//! emits a look-up, and where a kernel argument is known to be a pointer. Addresses inside mapped data are left alone,
//! since nothing tells them from integers.

use super::openmp::DEVICE_COUNT;
use std::sync::atomic::{AtomicPtr, Ordering};

pub const LOOKUP_ROUTINE: &[u8] = b"__llvm_omp_indirect_call_lookup";

/// Sorted pairs of a host and a device address.
pub struct IndirectCallTable(Vec<[usize; 2]>);

/// A replaced table is never freed, so that readers need no lock. Few programs have one at all.
static TABLES: [AtomicPtr<IndirectCallTable>; DEVICE_COUNT] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

/// Replaces a device's table.
pub fn set_table(device_number: usize, mut pairs: Vec<[usize; 2]>) {
    pairs.sort_unstable();
    let table = (!pairs.is_empty()).then(|| Box::into_raw(Box::new(IndirectCallTable(pairs))));
    TABLES[device_number % DEVICE_COUNT].store(table.unwrap_or_default(), Ordering::Release);
}

#[inline]
pub fn get_table(device_number: usize) -> Option<&'static IndirectCallTable> {
    // SAFETY: tables are never freed.
    unsafe { TABLES[device_number % DEVICE_COUNT].load(Ordering::Acquire).as_ref() }
}

impl IndirectCallTable {
    /// The device's counterpart of `address`, or `address` itself if it has none.
    pub fn translate_address(&self, address: usize) -> usize {
        self.0.binary_search_by_key(&address, |pair| pair[0]).map_or(address, |index| self.0[index][1])
    }
}

/// What a device's copy of an image calls as [`LOOKUP_ROUTINE`].
pub fn get_lookup_routine(device_number: usize) -> usize {
    extern "C" fn look_up<const DEVICE: usize>(address: usize) -> usize {
        get_table(DEVICE).map_or(address, |table| table.translate_address(address))
    }
    let routines: [extern "C" fn(usize) -> usize; DEVICE_COUNT] =
        [look_up::<0>, look_up::<1>, look_up::<2>, look_up::<3>];
    routines[device_number % DEVICE_COUNT] as usize
}
