//! The memory behind a kernel's `malloc` requests.
//!
//! Freeing through a driver waits for the running kernel, which may be waiting for the server. The device's cache
//! frees as it goes, so this is a cache of its own, which frees nothing until its last image is unloaded.

use super::channel::Version;
use crate::address::{ADDRESS_LIMIT, DeviceAddr};
use crate::backend::{MemoryKind, RpcHeapPolicy};
use crate::config;
use crate::device::Device;
use crate::error::{self, ErrorKind, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Once, Weak};

const ALIGNMENT: usize = 16;
/// LLVM's allocator asks for multiples of this, and finds a slab by rounding an address down.
const SLAB_BYTES: usize = 2 << 20;

/// Each map is from an address to a size.
#[derive(Default)]
struct Ranges {
    chunks: BTreeMap<usize, usize>,
    used: BTreeMap<usize, usize>,
    free: BTreeMap<usize, usize>,
    free_by_size: BTreeSet<(usize, usize)>,
}

impl Ranges {
    fn add_chunk(&mut self, start: usize, size: usize) {
        self.chunks.insert(start, size);
        self.insert_free_range(start, start + size);
    }

    fn insert_free_range(&mut self, start: usize, end: usize) {
        if start < end {
            self.free.insert(start, end - start);
            self.free_by_size.insert((end - start, start));
        }
    }

    fn remove_free_range(&mut self, start: usize) -> usize {
        self.free.remove(&start).inspect(|&size| _ = self.free_by_size.remove(&(size, start))).unwrap_or(0)
    }

    fn allocate_range(&mut self, size: usize, align: usize) -> Option<usize> {
        let fits = |&&(free_size, start): &&(usize, usize)| start.next_multiple_of(align) + size <= start + free_size;
        let &(free_size, start) = self.free_by_size.range((size, 0)..).find(fits)?;
        let address = start.next_multiple_of(align);
        self.remove_free_range(start);
        self.insert_free_range(start, address);
        self.insert_free_range(address + size, start + free_size);
        self.used.insert(address, size);
        Some(address)
    }

    /// Joins the block to its free neighbours in the same chunk.
    fn free_range(&mut self, address: usize) -> Option<()> {
        let (mut start, mut end) = (address, address + self.used.remove(&address)?);
        if !self.chunks.contains_key(&end) {
            end += self.remove_free_range(end);
        }
        if let Some((&before, &size)) = self.free.range(..start).next_back()
            && before + size == start
            && !self.chunks.contains_key(&start)
        {
            start -= self.remove_free_range(before);
        }
        self.insert_free_range(start, end);
        Some(())
    }
}

pub struct Heap {
    device: &'static Device,
    kind: MemoryKind,
    policy: RpcHeapPolicy,
    ranges: Mutex<Ranges>,
    exhausted: Once,
}

impl Heap {
    /// A device's images share one heap, so that one may free what another allocated.
    pub fn for_device(device: &'static Device, version: Version) -> Result<Arc<Self>> {
        static HEAPS: Mutex<BTreeMap<usize, Weak<Heap>>> = Mutex::new(BTreeMap::new());
        let heaps = || HEAPS.lock().expect("a panic aborts");
        if let Some(heap) = heaps().get(&device.number).and_then(Weak::upgrade) {
            return Ok(heap);
        }
        let mut ranges = Ranges::default();
        let policy = device.backend.get_rpc_heap_policy().expect("only a device runtime makes requests");
        if let RpcHeapPolicy::Fixed { default_bytes } = policy {
            // From LLVM 20 on, NVIDIA's `malloc` is the driver's, whose heap already has the size that the user set.
            let size = config::get_config().heap_size.filter(|_| version == Version::Llvm19);
            let size = size.unwrap_or(default_bytes).max(ALIGNMENT);
            ranges.add_chunk(device.allocate_uncached(MemoryKind::Device, size)?.0, size);
        }
        let heap = Arc::new(Self {
            device,
            kind: MemoryKind::Device,
            policy,
            ranges: Mutex::new(ranges),
            exhausted: Once::new(),
        });
        heaps().insert(device.number, Arc::downgrade(&heap));
        Ok(heap)
    }

    /// Pinned host memory, which kernels fill with their requests. It stays for the process lifetime.
    pub fn for_host_buffers(device: &'static Device) -> Arc<Self> {
        static HEAPS: Mutex<BTreeMap<usize, Arc<Heap>>> = Mutex::new(BTreeMap::new());
        let (kind, policy) = (MemoryKind::Host, RpcHeapPolicy::Growable { chunk_bytes: 1 << 20 });
        let create = || Arc::new(Self { device, kind, policy, ranges: Mutex::default(), exhausted: Once::new() });
        HEAPS.lock().expect("a panic aborts").entry(device.number).or_insert_with(create).clone()
    }

    /// `None` unless a live block starts at `address`.
    pub fn get_block_size(&self, address: usize) -> Option<usize> {
        self.ranges.lock().expect("a panic aborts").used.get(&address).copied()
    }

    /// Returns zero if the heap is exhausted.
    pub fn allocate_block(&self, size: usize) -> usize {
        if size == 0 || size >= ADDRESS_LIMIT {
            return 0;
        }
        let align = if size.is_multiple_of(SLAB_BYTES) { SLAB_BYTES } else { ALIGNMENT };
        let (size, mut ranges) = (size.next_multiple_of(ALIGNMENT), self.ranges.lock().expect("a panic aborts"));
        if let Some(address) = ranges.allocate_range(size, align) {
            return address;
        }
        let RpcHeapPolicy::Growable { chunk_bytes } = self.policy else {
            let warn = || {
                error::write_diagnostic(format_args!(
                    "offramp: warning: malloc({size}) in a kernel exhausted the heap of {} bytes; for LLVM 19, set \
                     LIBOMPTARGET_HEAP_SIZE",
                    ranges.chunks.values().sum::<usize>()
                ));
            };
            self.exhausted.call_once(warn);
            return 0;
        };
        let allocate = |size| self.device.backend.allocate_memory(self.kind, size).ok().map(|start| (start.0, size));
        if let Some((start, size)) = allocate((size + align).max(chunk_bytes)).or_else(|| allocate(size + align)) {
            ranges.add_chunk(start, size);
        }
        ranges.allocate_range(size, align).unwrap_or(0)
    }

    pub fn free_block(&self, address: usize) {
        if address != 0 && self.ranges.lock().expect("a panic aborts").free_range(address).is_none() {
            let device = self.device.number;
            error::report_error(&error!(
                "a kernel on device {device} freed {address:#x}, which its malloc did not allocate"
            ));
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        for (&start, &size) in &self.ranges.get_mut().expect("a panic aborts").chunks {
            // SAFETY: every image that used the heap has been unloaded.
            if let Err(error) = unsafe { self.device.backend.free_memory(self.kind, DeviceAddr(start), size) }
                && error.kind() != ErrorKind::ShutDown
            {
                error::report_error(&error.add_context("unloading an image"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn blocks_are_disjoint_and_chunks_become_whole_again(
            steps in prop::collection::vec((1..40usize, 4..9u32, any::<bool>(), any::<usize>()), 0..80),
        ) {
            let (mut ranges, mut live) = (Ranges::default(), Vec::<(usize, usize)>::new());
            ranges.add_chunk(4096, 4096);
            ranges.add_chunk(8192, 4096);
            for (units, shift, frees, index) in steps {
                let (size, align) = (units * ALIGNMENT, 1 << shift);
                if frees && !live.is_empty() {
                    let (address, _) = live.swap_remove(index % live.len());
                    prop_assert!(ranges.free_range(address).is_some() && ranges.free_range(address).is_none());
                } else if let Some(address) = ranges.allocate_range(size, align) {
                    prop_assert!(address.is_multiple_of(align) && address / 4096 == (address + size - 1) / 4096);
                    prop_assert!(live.iter().all(|&(start, end)| end <= address || address + size <= start));
                    live.push((address, address + size));
                }
            }
            live.iter().for_each(|&(address, _)| ranges.free_range(address).unwrap());
            prop_assert_eq!(&ranges.free, &ranges.chunks);
            prop_assert_eq!(ranges.free_by_size.len(), 2);
        }
    }
}
