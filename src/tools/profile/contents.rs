//! Hashes what is copied, within a budget of time.

use crate::address::{DeviceAddr, HostRange};
use crate::device::Device;
use crate::tools::readback::{find_started_device, read_device_memory};
use std::time::Instant;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64, xxh3_64_with_seed};

const SAMPLE_COUNT: usize = 8;
const SAMPLE_BYTES: usize = 32;

/// Hashing in full may take this long, so that short runs get findings too, and then one part in a hundred of the run.
const INITIAL_BUDGET_NANOSECONDS: u64 = 2_000_000;
const BUDGET_DIVISOR: u64 = 100;
/// Conservative cost estimates. Charging the time really taken would make the findings depend on the machine's load.
const BYTES_PER_NANOSECOND: u64 = 4;
const GPU_START_NANOSECONDS: u64 = 20_000;
const CPU_START_NANOSECONDS: u64 = 200;

/// # Safety
/// `range` must be readable for as long as the slice is used.
unsafe fn borrow_bytes<'a>(range: HostRange) -> &'a [u8] {
    // SAFETY: `range` is readable.
    unsafe { std::slice::from_raw_parts(range.begin.as_ptr().cast(), range.len()) }
}

/// A hash of both ends and a few offsets between. A difference proves a change; a match proves nothing.
///
/// # Safety
/// `range` must be readable.
pub unsafe fn compute_fingerprint(range: HostRange) -> u64 {
    // SAFETY: `range` is readable.
    let bytes = unsafe { borrow_bytes(range) };
    if bytes.len() <= SAMPLE_COUNT * SAMPLE_BYTES {
        return xxh3_64(bytes);
    }
    let starts = (0..SAMPLE_COUNT).map(|index| (bytes.len() - SAMPLE_BYTES) * index / (SAMPLE_COUNT - 1));
    starts.fold(0, |hash, start| xxh3_64_with_seed(&bytes[start..start + SAMPLE_BYTES], hash))
}

pub struct Hasher {
    origin: Instant,
    spent_nanoseconds: u64,
}

impl Hasher {
    pub fn new() -> Self {
        Self { origin: Instant::now(), spent_nanoseconds: 0 }
    }

    /// Whether there is time to compare this many bytes. The higher a row's `comparison_count`, the more of the
    /// budget must remain, which spreads its comparisons over the run and leaves some for other rows.
    pub fn is_within_budget(&self, device: usize, len: usize, comparison_count: u64) -> bool {
        let budget = INITIAL_BUDGET_NANOSECONDS + self.origin.elapsed().as_nanos() as u64 / BUDGET_DIVISOR;
        estimate_cost(find_started_device(device), len).saturating_mul(1 + comparison_count)
            <= budget.saturating_sub(self.spent_nanoseconds)
    }

    /// # Safety
    /// `range` must be readable.
    pub unsafe fn hash_host_memory(&mut self, range: HostRange) -> u64 {
        self.spent_nanoseconds += estimate_cost(None, range.len());
        // SAFETY: `range` is readable.
        xxh3_64(unsafe { borrow_bytes(range) })
    }

    /// `None` if the device fails, which the program's own next construct will report.
    ///
    /// # Safety
    /// The `len` bytes at `start` must be allocated on `device`.
    pub unsafe fn hash_device_memory(&mut self, device: usize, start: DeviceAddr, len: usize) -> Option<u64> {
        let device = find_started_device(device)?;
        self.spent_nanoseconds += estimate_cost(Some(device), len);
        let mut hash = Xxh3Default::new();
        let mut consume = |chunk: &[u8]| {
            hash.update(chunk);
            Ok(())
        };
        // SAFETY: the `len` bytes at `start` are allocated on `device`.
        unsafe { read_device_memory(device, start, len, &mut consume) }.ok().map(|()| hash.digest())
    }
}

fn estimate_cost(device: Option<&Device>, len: usize) -> u64 {
    let on_gpu = device.is_some_and(|device| device.get_streams().is_some());
    (if on_gpu { GPU_START_NANOSECONDS } else { CPU_START_NANOSECONDS }) + len as u64 / BYTES_PER_NANOSECOND
}
