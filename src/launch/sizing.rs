//! Evaluates a task's size expressions, with the integers that they read from slots and from device memory.

use super::limits;
use super::packing::{self, Packer};
use crate::address::{ADDRESS_LIMIT, DeviceAddr, Direction, HostAddr};
use crate::backend::{Function, LaunchConfig};
use crate::device::{Device, Queue};
use crate::error::Result;
use offramp_plan::{Load, ScratchLayout, ScratchValue, Sizes, Slot, Source};
use std::ops::Range;

pub(super) struct BoundSlot {
    pub slot: Slot,
    /// In [`SlotValues::packer`].
    pub position: usize,
    /// The host address of the buffer that is bound to it, or null.
    pub host: HostAddr,
}

/// What a plan's slots hold. A list has none.
#[derive(Default)]
pub(super) struct SlotValues {
    pub slots: Vec<BoundSlot>,
    pub packer: Packer,
}

enum Location<'a> {
    Value(&'a [u8]),
    Device(usize),
    /// A buffer that kernels use in place, under unified memory.
    Shared(usize),
}

impl SlotValues {
    pub const EMPTY: &'static Self = &Self { slots: Vec::new(), packer: Packer::new() };

    fn locate_integer(&self, load: &Load) -> Result<Location<'_>> {
        let offset = load.offset as usize;
        let (base, host) = match load.source {
            Source::Slot(index) => match self.slots[index] {
                BoundSlot { slot: Slot::Pointer, position, host } => (self.packer.read_word(position), host.0),
                BoundSlot { position, .. } => return Ok(Location::Value(&self.packer.as_bytes()[position + offset..])),
            },
            Source::Device(address) => (address, 0),
            Source::Global { .. } | Source::Null => unreachable!("validation and loading leave neither"),
        };
        if !(1..ADDRESS_LIMIT).contains(&base) {
            bail!(InvalidArgument: "a size is loaded from the invalid device address {base:#x}");
        }
        Ok(if base == host { Location::Shared(base + offset) } else { Location::Device(base + offset) })
    }

    fn is_on_device(&self, load: &Load) -> bool {
        !matches!(load.source, Source::Slot(index) if self.slots[index].slot != Slot::Pointer)
    }
}

/// Copies of device memory. After a failed wait a copy may be pending, so these are not on the stack.
#[derive(Default)]
struct Readback {
    /// Disjoint and ascending device ranges, each with its offset in `bytes`.
    ranges: Vec<(Range<usize>, usize)>,
    bytes: Vec<u8>,
}

impl Readback {
    /// Waits for `queue`, with one copy for each run of adjacent integers.
    ///
    /// # Safety
    /// The device addresses in `sizes` and `values` must be readable.
    unsafe fn copy_integers(&mut self, queue: &mut Queue, sizes: &Sizes, values: &SlotValues) -> Result<()> {
        self.ranges.clear();
        for load in sizes.iter_loads() {
            if let Location::Device(address) = values.locate_integer(load)? {
                self.ranges.push((address..address + load.integer_type.get_size(), 0));
            }
        }
        self.ranges.sort_unstable_by_key(|(range, _)| range.start);
        // Adjacent integers may lie in different allocations, which a driver refuses to copy together.
        self.ranges.dedup_by(|(next, _), (range, _)| {
            let is_merged = next.start < range.end || (next.start == range.end && !next.start.is_multiple_of(256));
            range.end = if is_merged { range.end.max(next.end) } else { range.end };
            is_merged
        });
        self.bytes.resize(self.ranges.iter().map(|(range, _)| range.len()).sum(), 0);
        let (start, mut next_offset) = (HostAddr::of(self.bytes.as_mut_ptr()), 0);
        for (range, offset) in &mut self.ranges {
            (*offset, next_offset) = (next_offset, next_offset + range.len());
            // SAFETY: the range is readable, and `bytes` outlives the queue's work.
            unsafe { queue.copy_memory(Direction::FromDevice, start + *offset, DeviceAddr(range.start), range.len()) }?;
        }
        queue.synchronize_stream()
    }

    /// # Safety
    /// `load` must read a value slot, or be among those of the last [`Readback::copy_integers`].
    unsafe fn read_integer(&self, load: &Load, values: &SlotValues) -> Result<i64> {
        load.integer_type.decode_integer(match values.locate_integer(load)? {
            Location::Value(bytes) => bytes,
            Location::Device(address) => {
                let (range, offset) = &self.ranges[self.ranges.partition_point(|(range, _)| range.end <= address)];
                &self.bytes[offset + (address - range.start)..]
            }
            // SAFETY: the buffer holds the integer, and the kernels before this one are complete.
            Location::Shared(address) => unsafe {
                std::slice::from_raw_parts(address as *const u8, load.integer_type.get_size())
            },
        })
    }
}

/// The part of a task that is computed for each launch.
pub(super) struct Sizing {
    pub sizes: Box<Sizes>,
    /// By offset in the task's parameters.
    pub arguments: Vec<(usize, ScratchValue)>,
    pub layout: ScratchLayout,
    pub reads_device: bool,
    readback: Readback,
}

impl Sizing {
    pub fn new(sizes: Box<Sizes>) -> Self {
        let (arguments, layout, readback) = Default::default();
        Self { sizes, arguments, layout, reads_device: false, readback }
    }

    /// Computes what needs no device memory. Returns the bytes of scratch that the task is already known to need.
    pub fn resolve_on_host(&mut self, config: &mut LaunchConfig, values: &SlotValues) -> Result<usize> {
        let Self { sizes, layout, readback, .. } = self;
        // SAFETY: it is used only for expressions that read nothing but value slots.
        let read = |load: &Load| unsafe { readback.read_integer(load, values) };
        self.reads_device = sizes.iter_loads().any(|load| values.is_on_device(load));
        if self.reads_device && sizes.scratch.iter_loads().any(|load| values.is_on_device(load)) {
            return Ok(0);
        }
        sizes.scratch.compute_layout(layout, &read)?;
        if !self.reads_device {
            sizes.compute_grid(&mut config.dimensions.grid, &read)?;
        }
        Ok(if !self.reads_device && config.is_empty() { 0 } else { layout.total_bytes })
    }

    /// Waits for `queue`, and computes everything.
    ///
    /// # Safety
    /// The device addresses in `self` and `values` must be readable.
    pub unsafe fn resolve_on_device(
        &mut self,
        queue: &mut Queue,
        function: &Function,
        config: &mut LaunchConfig,
        values: &SlotValues,
    ) -> Result<()> {
        let Self { sizes, layout, readback, .. } = self;
        let device: &Device = queue.device;
        // SAFETY: the addresses are readable.
        unsafe { readback.copy_integers(queue, sizes, values) }?;
        // SAFETY: every load has just been copied.
        let read = |load: &Load| unsafe { readback.read_integer(load, values) };
        sizes.compute_grid(&mut config.dimensions.grid, &read)?;
        if config.is_empty() {
            return Ok(());
        }
        limits::check_launch_config(device, function, config)?;
        sizes.scratch.compute_layout(layout, &read)
    }

    /// Writes the computed arguments. An empty scratch gives a null pointer.
    pub fn write_arguments(&self, parameters: &mut [usize], heap: DeviceAddr) {
        let ScratchLayout { total_bytes, stride, ref stacks } = self.layout;
        for &(offset, value) in &self.arguments {
            let word = match value {
                ScratchValue::Address if total_bytes == 0 => 0,
                ScratchValue::Address => heap.0,
                ScratchValue::Stride => stride,
                ScratchValue::StackOffset(index) => stacks[index].0,
                ScratchValue::StackDepth(index) => stacks[index].1,
            };
            packing::write_bytes(parameters, offset, &word.to_ne_bytes());
        }
    }
}
