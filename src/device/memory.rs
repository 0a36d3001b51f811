//! Allocation: the pool, and the driver calls behind it, which are made with the pool unlocked.

use super::Device;
use super::cache::{Cache, PoolGuard};
use super::pool::{AllocationRequest, Block, PoolMiss};
use crate::address::{DeviceAddr, MAX_OBJECT_SIZE};
use crate::backend::MemoryKind;
use crate::error::{ErrorKind, Result};

/// With this much in the cache, it is worth a call to see whether other libraries are running short.
const MEMORY_PRESSURE_CHECK_BYTES: usize = 32 << 20;
/// A smaller allocation does not pay for reading the process's memory limits.
const MIN_BUDGET_CHECK_BYTES: usize = 256 << 10;
/// From this size on, waiting for deferred constructs to free their blocks is cheaper than allocating more.
const MIN_DRAINING_BYTES: usize = 4 << 20;

impl Device {
    /// Allocates as many `requests` as the cache can, and returns whether that was all. Makes no driver call.
    #[inline]
    pub fn allocate_cached(&self, requests: &mut [AllocationRequest]) -> bool {
        self.cache.lock_pool().allocate_blocks(requests, 0).is_ok()
    }

    /// Allocates every request that has no block yet. After an error, the first without one is the one that failed.
    #[inline]
    pub fn allocate_blocks(&self, requests: &mut [AllocationRequest]) -> Result<()> {
        self.allocate_and_lock(requests).map(drop)
    }

    #[inline]
    fn allocate_and_lock(&self, requests: &mut [AllocationRequest]) -> Result<PoolGuard<'_>> {
        let (mut pool, mut first) = (self.cache.lock_pool(), 0);
        while let Err(miss) = pool.allocate_blocks(requests, first) {
            pool = self.grow_pool(pool, miss)?;
            first = miss.request;
        }
        Ok(pool)
    }

    #[cold]
    fn grow_pool(&self, pool: PoolGuard, miss: PoolMiss) -> Result<PoolGuard<'_>> {
        self.cache.free_pending_chunks(pool)?;
        if miss.size >= MIN_DRAINING_BYTES && self.drain_deferred_frees()? {
            return Ok(self.cache.lock_pool());
        }
        let address = self.allocate_uncached(MemoryKind::Device, miss.size)?;
        let budget = (miss.size >= MIN_BUDGET_CHECK_BYTES).then(|| self.backend.get_cache_budget());
        let mut pool = self.cache.lock_pool();
        if let Some(budget) = budget {
            pool.set_budget(budget);
        }
        pool.add_chunk(miss, address);
        Ok(pool)
    }

    pub(super) fn allocate_uncached(&self, kind: MemoryKind, size: usize) -> Result<DeviceAddr> {
        let is_out_of_memory = |result: &Result<_>| result.as_ref().is_err_and(|e| e.kind() == ErrorKind::OutOfMemory);
        let mut result = self.backend.allocate_memory(kind, size);
        if is_out_of_memory(&result) {
            self.drain_pending_frees()?;
            self.empty_cache()?;
            result = self.backend.allocate_memory(kind, size);
        }
        // A GPU's driver needs host memory and address space too.
        if is_out_of_memory(&result) {
            Cache::empty_host_caches()?;
            result = self.backend.allocate_memory(kind, size);
        }
        result
    }

    /// Frees blocks that no queued work uses.
    #[inline]
    pub fn release_blocks(&self, blocks: impl IntoIterator<Item = Block>) -> Result<()> {
        self.release_locked(self.cache.lock_pool(), blocks)
    }

    #[inline(always)]
    fn release_locked(&self, mut pool: PoolGuard, blocks: impl IntoIterator<Item = Block>) -> Result<()> {
        let before = pool.idle_large_bytes;
        for block in blocks {
            pool.free_block(block);
        }
        let has_grown = pool.idle_large_bytes > before && pool.idle_large_bytes >= MEMORY_PRESSURE_CHECK_BYTES;
        if has_grown || pool.needs_maintenance() { self.return_memory(pool, has_grown) } else { Ok(()) }
    }

    #[cold]
    fn return_memory(&self, mut pool: PoolGuard, has_grown: bool) -> Result<()> {
        let needs_timer = pool.enforce_limit();
        self.cache.free_pending_chunks(pool)?;
        if needs_timer {
            self.cache.start_timer()?;
        }
        match self.streams {
            Some(streams) if has_grown && streams.get_free_memory()? < self.properties.memory_bytes / 4 => {
                self.empty_cache()
            }
            _ => Ok(()),
        }
    }

    pub fn empty_cache(&self) -> Result<()> {
        self.cache.empty_cache()
    }

    /// Locks the pool. Call the result on each side of the fork, with true in the child, which has no timer thread.
    pub fn lock_for_fork(&self) -> impl FnOnce(bool) + use<> {
        let mut pool = self.cache.lock_pool();
        move |in_child| pool.has_timer &= !in_child
    }

    /// Memory that the program allocates and frees itself.
    #[inline(always)]
    pub fn allocate_for_program(&self, kind: MemoryKind, size: usize) -> Result<DeviceAddr> {
        if size > MAX_OBJECT_SIZE {
            bail!(OutOfMemory: "size {} is outside the range 0 to {MAX_OBJECT_SIZE} bytes", size as isize);
        }
        let (block, mut pool) = if kind == MemoryKind::Device || self.backend.has_single_memory_kind() {
            let request = AllocationRequest::with_host_alignment(0, size, self.cache.program_alignment);
            let mut pool = self.cache.lock_pool();
            loop {
                match pool.allocate_block(&request) {
                    Ok(block) => break (block, pool),
                    Err(miss) => pool = self.grow_pool(pool, miss)?,
                }
            }
        } else {
            (Block::from_external(self.allocate_uncached(kind, size)?), self.cache.lock_pool())
        };
        pool.allocations.insert(block, kind);
        Ok(block.address)
    }

    pub fn is_program_allocation(&self, address: DeviceAddr) -> bool {
        self.cache.lock_pool().allocations.contains_address(address)
    }

    /// Returns false if the program holds no such allocation on this device.
    #[inline(always)]
    pub fn free_for_program(&self, address: DeviceAddr) -> Result<bool> {
        let mut pool = self.cache.lock_pool();
        match pool.allocations.remove(address) {
            None => return Ok(false),
            Some((block, _)) if block.is_allocated() => self.release_locked(pool, [block])?,
            Some((_, kind)) => {
                drop(pool);
                // SAFETY: the address came from a GPU's driver, which needs no size, and is freed once.
                unsafe { self.backend.free_memory(kind, address, 0) }?;
            }
        }
        Ok(true)
    }
}
