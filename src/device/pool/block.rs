//! Blocks of device memory, and requests for them.

use crate::abi::AsyncBlock;
use crate::address::{DeviceAddr, PAGE_SIZE};

pub(super) const MIN_ALIGN: usize = 16;

/// How to free a block. An offset is the distance from the start of the slot or allocation.
#[derive(Clone, Copy)]
pub(super) enum AllocationKind {
    None,
    Slot { class: u8, offset: u16 },
    Large { offset: u16 },
    Coalesced { index: u32, padded_size: u16 },
}

/// Which other requests of the same construct a request may share a block with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// It is freed when the construct ends.
    Construct,
    /// It may be freed at any later time.
    Independent,
    /// It shares with none.
    Uncoalesced,
}

/// Device memory from the pool, or with `AllocationKind::None`, memory that the pool does not own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Block {
    pub address: DeviceAddr,
    /// An [`AllocationKind`] in one word, so that a block is passed in two registers.
    kind: u64,
}

impl Block {
    #[inline]
    pub(super) fn new(address: DeviceAddr, kind: AllocationKind) -> Self {
        let kind = match kind {
            AllocationKind::None => 0,
            AllocationKind::Slot { class, offset } => 1 | u64::from(class) << 8 | u64::from(offset) << 32,
            AllocationKind::Large { offset } => 2 | u64::from(offset) << 32,
            AllocationKind::Coalesced { index, padded_size } => {
                3 | u64::from(padded_size) << 16 | u64::from(index) << 32
            }
        };
        Self { address, kind }
    }

    #[inline]
    pub(super) fn get_kind(self) -> AllocationKind {
        let upper = (self.kind >> 32) as u32;
        match self.kind as u8 {
            1 => AllocationKind::Slot { class: (self.kind >> 8) as u8, offset: upper as u16 },
            2 => AllocationKind::Large { offset: upper as u16 },
            3 => AllocationKind::Coalesced { index: upper, padded_size: (self.kind >> 16) as u16 },
            _ => AllocationKind::None,
        }
    }

    pub fn from_external(address: DeviceAddr) -> Self {
        Self::new(address, AllocationKind::None)
    }

    #[inline]
    pub fn is_allocated(self) -> bool {
        self.kind != 0
    }

    /// Equal for blocks between which one copy may run.
    #[inline]
    pub fn get_allocation_id(self) -> usize {
        if let AllocationKind::Coalesced { index, .. } = self.get_kind() { index as usize } else { self.address.0 }
    }
}

impl From<Block> for AsyncBlock {
    fn from(Block { address, kind }: Block) -> Self {
        AsyncBlock { address: address.0 as u64, lease: kind }
    }
}

impl From<AsyncBlock> for Block {
    fn from(AsyncBlock { address, lease: kind }: AsyncBlock) -> Self {
        Block { address: DeviceAddr(address as usize), kind }
    }
}

/// `size` bytes at an address that is `offset` more than a multiple of `align`.
#[derive(Clone, Copy, Debug)]
pub struct AllocationRequest {
    pub size: usize,
    pub(super) align: u32,
    pub(super) offset: u16,
    /// The host address modulo a cache line.
    pub(super) line_offset: u8,
    pub(super) lifetime: Lifetime,
    /// The result of the allocation.
    pub block: Block,
}

impl AllocationRequest {
    /// For a copy of `size` host bytes at `address`, with the same remainder modulo `align` (a power of two).
    #[inline]
    pub fn with_host_alignment(address: usize, size: usize, align: usize) -> Self {
        let align = align.clamp(MIN_ALIGN, PAGE_SIZE);
        // Arrays start on a cache line or a GPU memory segment unless they must mirror an offset.
        let preferred = if size >= 1024 { 256 } else { 0 };
        let offset = (address & (align - 1)) as u16;
        Self {
            size,
            align: align.max(preferred) as u32,
            offset,
            line_offset: (address % 64) as u8,
            lifetime: Lifetime::Construct,
            block: Block::default(),
        }
    }

    /// For memory that is never copied, and so should not lie between blocks that are.
    pub fn without_coalescing(size: usize) -> Self {
        Self { lifetime: Lifetime::Uncoalesced, ..Self::with_host_alignment(0, size, 256) }
    }

    /// For memory that outlives its construct.
    #[inline]
    pub fn with_independent_lifetime(self) -> Self {
        Self { lifetime: Lifetime::Independent, ..self }
    }

    pub fn has_same_layout(&self, other: &AllocationRequest) -> bool {
        (self.size, self.align, self.offset) == (other.size, other.align, other.offset)
    }
}
