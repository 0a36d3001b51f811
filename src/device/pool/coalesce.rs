//! Lays a construct's small requests out in shared blocks, so that a GPU gets them in one copy.
//!
//! A shared block is freed with its last part. The items of a region are unmapped together, but those of a data
//! construct may not be, so for them three rules bound the memory that a long-lived part keeps from reuse:
//! - A block has at most `MAX_INDEPENDENT_BLOCK_SIZE` bytes.
//! - Tiny parts do not share a block with a page or more of larger ones.
//! - While too many freed bytes wait for their neighbours, each request gets a block of its own.

use super::block::{AllocationKind, Lifetime};
use super::{AllocationRequest, Block, MAX_SLOT_SIZE, Pool, PoolMiss};
use crate::address::{DeviceAddr, PAGE_SIZE};

const MAX_PART_SIZE: usize = 32 << 10;
const MAX_TINY_PART_SIZE: usize = 256;
const MAX_INDEPENDENT_BLOCK_SIZE: usize = MAX_SLOT_SIZE;
const MAX_STRANDED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
struct SharedBlock {
    whole: Block,
    live_part_count: usize,
    /// The bytes of its freed parts, with their padding.
    freed_bytes: usize,
}

#[derive(Default)]
pub(super) struct SharedBlocks {
    blocks: Vec<SharedBlock>,
    free_indexes: Vec<u32>,
    /// The sum of the live blocks' `freed_bytes`.
    stranded_bytes: usize,
}

fn is_candidate(request: &AllocationRequest, lifetime: Lifetime) -> bool {
    request.lifetime == lifetime && request.size <= MAX_PART_SIZE && !request.block.is_allocated()
}

impl Pool {
    #[inline(never)]
    pub(super) fn coalesce_requests(&mut self, requests: &mut [AllocationRequest]) -> Result<(), PoolMiss> {
        if requests.len() < 2 {
            return Ok(());
        }
        self.allocate_shared(requests, usize::MAX, |request| is_candidate(request, Lifetime::Construct))?;
        if self.shared_blocks.stranded_bytes > MAX_STRANDED_BYTES {
            return Ok(());
        }
        let is_independent = |request: &AllocationRequest| is_candidate(request, Lifetime::Independent);
        let is_larger = |request: &AllocationRequest| is_independent(request) && request.size > MAX_TINY_PART_SIZE;
        if requests.iter().filter(|request| is_larger(request)).map(|request| request.size).sum::<usize>() >= PAGE_SIZE
        {
            self.allocate_shared(requests, MAX_INDEPENDENT_BLOCK_SIZE, is_larger)?;
            self.allocate_shared(requests, MAX_INDEPENDENT_BLOCK_SIZE, |request| {
                is_independent(request) && !is_larger(request)
            })
        } else {
            self.allocate_shared(requests, MAX_INDEPENDENT_BLOCK_SIZE, is_independent)
        }
    }

    /// Puts the requests for which `is_part` holds in blocks of at most `max_size` bytes. A lone one is left out.
    fn allocate_shared(
        &mut self,
        mut requests: &mut [AllocationRequest],
        max_size: usize,
        is_part: impl Fn(&AllocationRequest) -> bool,
    ) -> Result<(), PoolMiss> {
        let get_offset =
            |end: usize, part: &AllocationRequest| end.next_multiple_of(part.align as usize) + part.offset as usize;
        loop {
            let (mut whole, mut live_part_count) = (AllocationRequest::with_host_alignment(0, 0, 256), 0);
            let mut request_count = requests.len();
            for (index, part) in requests.iter().enumerate().filter(|(_, request)| is_part(request)) {
                let end = get_offset(whole.size, part) + part.size;
                if end > max_size {
                    request_count = index;
                    break;
                }
                (whole.size, whole.align, live_part_count) = (end, whole.align.max(part.align), live_part_count + 1);
            }
            if live_part_count < 2 {
                return Ok(());
            }
            let whole = self.allocate_block(&whole)?;
            let SharedBlocks { blocks, free_indexes, .. } = &mut self.shared_blocks;
            let index = free_indexes.pop().unwrap_or_else(|| {
                blocks.push(SharedBlock::default());
                blocks.len() as u32 - 1
            });
            blocks[index as usize] = SharedBlock { whole, live_part_count, freed_bytes: 0 };
            let (parts, mut end);
            ((parts, requests), end) = (requests.split_at_mut(request_count), 0);
            for part in parts.iter_mut().filter(|request| is_part(request)) {
                let offset = get_offset(end, part);
                let kind = AllocationKind::Coalesced { index, padded_size: (offset + part.size - end) as u16 };
                (part.block, end) = (Block::new(DeviceAddr(whole.address.0 + offset), kind), offset + part.size);
            }
        }
    }

    #[inline(never)]
    pub(super) fn free_coalesced_part(&mut self, index: u32, padded_size: usize) {
        let SharedBlocks { blocks, free_indexes, stranded_bytes } = &mut self.shared_blocks;
        let block = &mut blocks[index as usize];
        block.live_part_count -= 1;
        block.freed_bytes += padded_size;
        *stranded_bytes += padded_size;
        if block.live_part_count == 0 {
            *stranded_bytes -= block.freed_bytes;
            free_indexes.push(index);
            let whole = block.whole;
            self.free_block(whole);
        }
    }
}
