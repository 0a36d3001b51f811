//! The cache of device memory. It makes no driver call itself: it returns a miss, and lists chunks to free.
//!
//! - Small blocks are slots of slabs, by size class. Each class lists its free slots by their alignment, so a request
//!   for an unusual alignment takes a slot that has it and wastes nothing.
//! - Large blocks are allocations of their own, kept for reuse by best fit.
//! - On a GPU, a construct's small requests share one block, so that their copies coalesce.

mod allocations;
mod block;
mod coalesce;
mod release;

pub use block::{AllocationRequest, Block};

use crate::address::{DeviceAddr, PAGE_SIZE};
use crate::config;
use crate::os::sync::make_boxed_array;
use allocations::ProgramAllocations;
use block::{AllocationKind, MIN_ALIGN};
use coalesce::SharedBlocks;
use release::SizeHistory;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::OnceLock;

const ALIGNMENT_COUNT: usize = (PAGE_SIZE / MIN_ALIGN).ilog2() as usize + 1;
const MAX_SLOT_SIZE: usize = 256 << 10;
const CLASS_COUNT: usize = get_size_class(MAX_SLOT_SIZE) + 1;
const MAX_SLAB_SIZE: usize = 2 << 20;
const LARGE_BLOCK_GRANULARITY: usize = 64 << 10;
/// From this size on, an array on a CPU device keeps its host's offset in a cache line. `memcpy` then uses `rep movsb`,
/// which on some processors is four times slower between different offsets.
const MIN_LINE_MATCHED_SIZE: usize = 2 << 10;
/// From this size on, an array on a CPU device gets a cache color: an offset that differs from those of its neighbors.
/// Otherwise the same element of every array would fall in one cache set, which a kernel over a dozen arrays overflows.
const MIN_COLORED_SIZE: usize = 16 << 10;
/// The range of a large block's color. A slot's is a page. Under huge pages the outer caches see the higher bits.
const LARGE_COLOR_BYTES: usize = 32 << 10;
/// An odd multiple of an array's alignment, so that successive arrays go through every color.
const COLOR_STEP: usize = 21 * 256;

/// Classes step by 16 bytes up to 256, then eight times per doubling.
const fn get_size_class(size: usize) -> usize {
    let shift = ((size - 1) | 128).ilog2() as usize - 3;
    ((size - 1) >> shift) + (shift - 4) * 8
}

#[inline(always)]
fn get_slot_size(class: usize) -> usize {
    const SLOT_SIZES: [u32; CLASS_COUNT] = {
        let (mut sizes, mut class) = ([0; _], 0);
        while class < CLASS_COUNT {
            sizes[class] = if class < 16 { (class + 1) * 16 } else { (class % 8 + 9) << (class / 8 + 3) } as u32;
            class += 1;
        }
        sizes
    };
    SLOT_SIZES[class] as usize
}

fn get_alignment_rank(address: usize) -> usize {
    ((address | PAGE_SIZE).trailing_zeros() - MIN_ALIGN.ilog2()) as usize
}

/// A tool's own source of blocks for the CPU devices. What it declines comes from the pool.
struct AllocatorHook {
    /// Takes the size, the alignment and the offset of a [`AllocationRequest`].
    allocate: fn(usize, usize, usize) -> Option<DeviceAddr>,
    /// Returns false for a block that is not its own.
    free: fn(DeviceAddr) -> bool,
}

static ALLOCATOR_HOOK: OnceLock<AllocatorHook> = OnceLock::new();

impl super::Device {
    /// Applies to the CPU devices that start later.
    pub fn set_allocator_hook(allocate: fn(usize, usize, usize) -> Option<DeviceAddr>, free: fn(DeviceAddr) -> bool) {
        ALLOCATOR_HOOK.get_or_init(|| AllocatorHook { allocate, free });
    }
}

/// One allocation from the driver.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub address: DeviceAddr,
    pub size: usize,
}

/// The allocation that the pool needs in order to serve the request with index `request`.
#[derive(Clone, Copy, Debug)]
pub struct PoolMiss {
    pub request: usize,
    pub size: usize,
    class: Option<usize>,
}

#[derive(Default)]
struct SizeClass {
    free: [Vec<usize>; ALIGNMENT_COUNT],
    /// Which of `free` are not empty.
    nonempty_mask: u32,
    live_count: usize,
    /// The highest `live_count` in the timer's current period.
    peak_live_count: usize,
    /// The free slots that the last sweep could not release.
    fragmented_count: usize,
    slabs: Vec<Chunk>,
}

impl SizeClass {
    #[inline]
    fn push(&mut self, slot: usize) {
        let rank = get_alignment_rank(slot);
        self.free[rank].push(slot);
        self.nonempty_mask |= 1 << rank;
    }

    /// The least aligned slot that will do.
    #[inline]
    fn pop(&mut self, align: usize) -> Option<usize> {
        // Bit `rank` of the mask stands for the alignment `MIN_ALIGN << rank`.
        let rank = (self.nonempty_mask & ((align / MIN_ALIGN) as u32).wrapping_neg()).trailing_zeros();
        let list = self.free.get_mut(rank as usize)?;
        if list.len() == 1 {
            self.nonempty_mask &= !(1 << rank);
        }
        list.pop()
    }
}

fn iter_slots(slab: Chunk, slot: usize) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
    let first = slab.address.0.next_multiple_of(PAGE_SIZE);
    (0..(slab.address.0 + slab.size - first) / slot).map(move |index| first + index * slot)
}

pub struct Pool {
    classes: Box<[SizeClass; CLASS_COUNT]>,
    /// By size, and among equals the most recently used first.
    idle_large_blocks: BTreeMap<(usize, Reverse<u64>), DeviceAddr>,
    live_large_blocks: FxHashMap<DeviceAddr, usize>,
    shared_blocks: SharedBlocks,
    size_history: SizeHistory,
    /// What the program allocated through the API, so that a bad free is caught.
    pub(super) allocations: ProgramAllocations,
    /// For the caller to free through the driver.
    pub(super) pending_frees: Vec<Chunk>,
    idle_slot_bytes: usize,
    pub(super) idle_large_bytes: usize,
    live_large_bytes: usize,
    peak_large_bytes: usize,
    /// Free slots that share a slab with used ones, as of the last sweep.
    fragmented_slot_bytes: usize,
    /// Counts the large blocks that have become idle.
    clock: u64,
    /// `clock` when the timer's current period began.
    period_start_clock: u64,
    pub(super) has_timer: bool,
    limit: usize,
    default_limit: usize,
    configured_limit: Option<usize>,
    max_cached_size: usize,
    /// False on a GPU, and under a tool that wants exact blocks.
    uses_host_caches: bool,
    driver_alignment: usize,
    is_coalescing: bool,
    allocator_hook: Option<&'static AllocatorHook>,
}

impl Pool {
    pub fn new(device_memory: usize, driver_alignment: usize, is_coalescing: bool) -> Self {
        let (config, allocator_hook) = (config::get_config(), ALLOCATOR_HOOK.get().filter(|_| !is_coalescing));
        Self {
            classes: make_boxed_array(SizeClass::default),
            idle_large_blocks: BTreeMap::new(),
            live_large_blocks: FxHashMap::default(),
            shared_blocks: SharedBlocks::default(),
            size_history: SizeHistory::default(),
            allocations: ProgramAllocations::default(),
            pending_frees: Vec::new(),
            idle_slot_bytes: 0,
            idle_large_bytes: 0,
            live_large_bytes: 0,
            peak_large_bytes: 0,
            fragmented_slot_bytes: 0,
            clock: 0,
            period_start_clock: 0,
            has_timer: false,
            limit: config.cache_limit.unwrap_or(device_memory / 8),
            default_limit: device_memory / 8,
            configured_limit: config.cache_limit,
            // Sends every request down the large path, so that the small one need not check for the hook.
            max_cached_size: if allocator_hook.is_some() { 0 } else { config.max_cached_block_size },
            uses_host_caches: !is_coalescing && allocator_hook.is_none(),
            driver_alignment,
            is_coalescing,
            allocator_hook,
        }
    }

    /// Allocates the requests from index `first` on that have no block yet, as far as the cache allows.
    #[inline]
    pub fn allocate_blocks(&mut self, requests: &mut [AllocationRequest], first: usize) -> Result<(), PoolMiss> {
        if self.is_coalescing && first == 0 {
            self.coalesce_requests(requests)?;
        }
        for (index, request) in requests.iter_mut().enumerate().skip(first) {
            if !request.block.is_allocated() {
                request.block = self.allocate_block(request).map_err(|miss| PoolMiss { request: index, ..miss })?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn allocate_block(&mut self, request: &AllocationRequest) -> Result<Block, PoolMiss> {
        let (align, mut offset, mut is_colored) = (request.align as usize, request.offset as usize, false);
        if request.size >= MIN_LINE_MATCHED_SIZE && self.uses_host_caches {
            (offset, is_colored) = (offset | usize::from(request.line_offset), request.size >= MIN_COLORED_SIZE);
        }
        let get_color = |index: usize, range: usize| (index * COLOR_STEP) & (range - align);
        let extent = (request.size + offset).max(1) + if is_colored { PAGE_SIZE - align } else { 0 };
        if extent > MAX_SLOT_SIZE.min(self.max_cached_size) {
            if !is_colored {
                return self.allocate_large(extent, align, offset);
            }
            let color = get_color(self.live_large_blocks.len(), LARGE_COLOR_BYTES);
            return self.allocate_large(extent + LARGE_COLOR_BYTES - PAGE_SIZE, align, offset + color);
        }
        // In a class whose size is a multiple of the alignment, or a power of two, suitable slots are never rare.
        let step = if extent >= align { align } else { extent.next_power_of_two() };
        let class = get_size_class((extent + step - 1) & !(step - 1));
        let Some(slot) = self.classes[class].pop(align) else { return Err(self.make_slab_miss(class)) };
        let SizeClass { live_count, peak_live_count, .. } = &mut self.classes[class];
        let offset = offset + if is_colored { get_color(*live_count, PAGE_SIZE) } else { 0 };
        *live_count += 1;
        *peak_live_count = (*peak_live_count).max(*live_count);
        self.idle_slot_bytes -= get_slot_size(class);
        Ok(Block::new(DeviceAddr(slot + offset), AllocationKind::Slot { class: class as u8, offset: offset as u16 }))
    }

    #[cold]
    fn make_slab_miss(&self, class: usize) -> PoolMiss {
        // Each slab of a class is twice as large as the one before.
        let preferred_size = (4 * get_slot_size(class)).max(4 * PAGE_SIZE) << self.classes[class].slabs.len().min(7);
        let size = preferred_size.min(4096 * get_slot_size(class)).min(MAX_SLAB_SIZE).next_multiple_of(PAGE_SIZE);
        PoolMiss { request: 0, size, class: Some(class) }
    }

    #[inline(never)]
    fn allocate_large(&mut self, extent: usize, align: usize, offset: usize) -> Result<Block, PoolMiss> {
        if let Some(address) =
            self.allocator_hook.and_then(|allocator_hook| (allocator_hook.allocate)(extent - offset, align, offset))
        {
            return Ok(Block::new(address, AllocationKind::Large { offset: 0 }));
        }
        let exact = extent + align.saturating_sub(self.driver_alignment);
        let size = if exact > self.max_cached_size { exact } else { exact.next_multiple_of(LARGE_BLOCK_GRANULARITY) };
        let fitting = (size, Reverse(u64::MAX))..=(size + size / 2, Reverse(0));
        let Some((&key, &start)) = self.idle_large_blocks.range(fitting).next() else {
            self.size_history.record_request(size);
            // Sizes that never recur must not fill the cache: keep no more than twice the most ever used at once.
            self.trim_large(2 * self.peak_large_bytes);
            return Err(PoolMiss { request: 0, size, class: None });
        };
        self.idle_large_blocks.remove(&key);
        self.live_large_blocks.insert(start, key.0);
        self.idle_large_bytes -= key.0;
        self.live_large_bytes += key.0;
        self.peak_large_bytes = self.peak_large_bytes.max(self.live_large_bytes);
        let address = DeviceAddr(start.0.next_multiple_of(align) + offset);
        Ok(Block::new(address, AllocationKind::Large { offset: (address - start) as u16 }))
    }

    /// Adds the allocation that `miss` asked for.
    pub fn add_chunk(&mut self, miss: PoolMiss, address: DeviceAddr) {
        let chunk = Chunk { address, size: miss.size };
        let Some(class) = miss.class else { return self.cache_large(chunk) };
        self.classes[class].slabs.push(chunk);
        for slot in iter_slots(chunk, get_slot_size(class)).rev() {
            self.classes[class].push(slot);
            self.idle_slot_bytes += get_slot_size(class);
        }
    }

    #[inline(always)]
    pub fn free_block(&mut self, block: Block) {
        match block.get_kind() {
            AllocationKind::None => {}
            AllocationKind::Slot { class, offset } => {
                self.classes[class as usize].push(block.address.0 - offset as usize);
                self.classes[class as usize].live_count -= 1;
                self.idle_slot_bytes += get_slot_size(class as usize);
            }
            AllocationKind::Large { offset } => self.free_large(DeviceAddr(block.address.0 - offset as usize)),
            AllocationKind::Coalesced { index, padded_size } => self.free_coalesced_part(index, padded_size.into()),
        }
    }

    #[inline(never)]
    fn free_large(&mut self, address: DeviceAddr) {
        if self.allocator_hook.is_some_and(|allocator_hook| (allocator_hook.free)(address)) {
            return;
        }
        let size = self.live_large_blocks.remove(&address).expect("a large block is freed once");
        self.live_large_bytes -= size;
        if !self.size_history.record_free(size) || size > self.max_cached_size.min(self.limit) {
            self.pending_frees.push(Chunk { address, size });
        } else {
            self.cache_large(Chunk { address, size });
        }
    }

    fn cache_large(&mut self, chunk: Chunk) {
        self.clock += 1;
        self.idle_large_blocks.insert((chunk.size, Reverse(self.clock)), chunk.address);
        self.idle_large_bytes += chunk.size;
    }
}

#[cfg(test)]
mod tests;
