//! Copies of array sections: any rank, any strides.

use super::bulk;
use crate::address::{DeviceAddr, Direction, HostAddr, HostRange};
use crate::error::Result;
use crate::event::{self, Event, MappedRange};
use crate::source::VariableName;
use smallvec::SmallVec;

/// One dimension: `count` steps of `to` bytes in the destination and `from` bytes in the source.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub count: usize,
    pub to: usize,
    pub from: usize,
}

impl Axis {
    pub(super) const SINGLE: Axis = Axis { count: 1, to: 0, from: 0 };
}

/// Rows of `width` contiguous bytes, repeated along each axis.
#[derive(Clone, Debug)]
pub struct StridedCopy {
    pub to: usize,
    pub from: usize,
    pub width: usize,
    /// Innermost first. Every count is at least two.
    pub(super) axes: SmallVec<Axis, 4>,
}

impl StridedCopy {
    /// `axes` come innermost first, and none is empty. An axis joins the one inside it only where both sides are
    /// contiguous across the two.
    pub fn new(to: usize, from: usize, element: usize, axes: impl Iterator<Item = Axis>) -> Self {
        let mut copy = StridedCopy { to, from, width: element, axes: SmallVec::new() };
        for axis in axes.filter(|axis| axis.count > 1) {
            match copy.axes.last_mut() {
                None if (axis.to, axis.from) == (copy.width, copy.width) => copy.width *= axis.count,
                Some(inner) if (axis.to, axis.from) == (inner.to * inner.count, inner.from * inner.count) => {
                    inner.count *= axis.count;
                }
                _ => copy.axes.push(axis),
            }
        }
        copy
    }

    pub fn count_bytes(&self) -> usize {
        self.axes.iter().map(|axis| axis.count).product::<usize>() * self.width
    }

    /// From the first host byte to the last.
    pub(super) fn get_host_extent(&self, direction: Direction) -> HostRange {
        let get_span = |axis: &Axis| (axis.count - 1) * direction.to_host_and_device(axis.to, axis.from).0;
        let begin = HostAddr(direction.to_host_and_device(self.to, self.from).0);
        HostRange::new(begin, self.axes.iter().map(get_span).sum::<usize>() + self.width)
    }

    /// Calls `visit` with the destination and source of each row.
    pub fn for_each_row(&self, mut visit: impl FnMut(usize, usize) -> Result<()>) -> Result<()> {
        visit_offsets(self.to, self.from, &self.axes, &mut visit)
    }

    /// Emits the event that precedes this copy.
    #[inline]
    pub fn emit_copy_event(&self, device: usize, direction: Direction, name: VariableName) {
        if !event::has_listeners() {
            return;
        }
        let data = |to, from, len| {
            let (host, device) = direction.to_host_and_device(to, from);
            MappedRange { name, host: HostRange::new(HostAddr(host), len), device: DeviceAddr(device) }
        };
        let rows = |visit: &mut dyn FnMut(MappedRange)| {
            let _ = self.for_each_row(|to, from| {
                visit(data(to, from, self.width));
                Ok(())
            });
        };
        let rows = (!self.axes.is_empty()).then_some(&rows as _);
        event::emit_event(device, || Event::Copy {
            direction,
            data: data(self.to, self.from, self.count_bytes()),
            rows,
        });
    }

    /// Splits the copy into parts of at most `limit` bytes.
    pub fn for_each_part(&self, limit: usize, visit: &impl Fn(&StridedCopy) -> Result<()>) -> Result<()> {
        if self.count_bytes() <= limit {
            return visit(self);
        }
        let (mut first, mut second) = (self.clone(), self.clone());
        let (to, from) = match (first.axes.last_mut(), second.axes.last_mut()) {
            (Some(first), Some(second)) => {
                (first.count, second.count) = (first.count / 2, first.count.div_ceil(2));
                (first.count * first.to, first.count * first.from)
            }
            _ => {
                (first.width, second.width) = (limit, self.width - limit);
                (limit, limit)
            }
        };
        (second.to, second.from) = (self.to + to, self.from + from);
        [first, second].iter_mut().try_for_each(|half| {
            half.axes.retain(|axis| axis.count > 1);
            half.for_each_part(limit, visit)
        })
    }

    /// The same elements in two steps, through `packed` bytes that hold them back to back.
    pub fn split_through_buffer(&self, packed: usize) -> (StridedCopy, StridedCopy) {
        let (mut inward, mut outward) =
            (StridedCopy { to: packed, ..self.clone() }, StridedCopy { from: packed, ..self.clone() });
        let mut stride = self.width;
        for (inward, outward) in inward.axes.iter_mut().zip(&mut outward.axes) {
            (inward.to, outward.from) = (stride, stride);
            stride *= inward.count;
        }
        (inward, outward)
    }

    /// # Safety
    /// Both sides of `self` must be valid in this process.
    pub unsafe fn copy_in_process(&self, direction: Direction) {
        let (&rows, outer) = self.axes.split_first().unwrap_or((&Axis::SINGLE, &[]));
        let copy_rows = match self.width {
            1 => copy_rows::<1>,
            2 => copy_rows::<2>,
            4 => copy_rows::<4>,
            8 => copy_rows::<8>,
            12 => copy_rows::<12>,
            16 => copy_rows::<16>,
            24 => copy_rows::<24>,
            32 => copy_rows::<32>,
            _ => copy_rows::<0>,
        };
        let mut plane = |to, from| {
            // SAFETY: the plane is a part of this copy.
            unsafe { copy_rows(direction, to, from, self.width, rows) };
            Ok(())
        };
        visit_offsets(self.to, self.from, outer, &mut plane).expect("copying in memory cannot fail");
    }
}

/// `WIDTH` is `width` as a constant, which turns each row into a load and a store, or else 0.
///
/// # Safety
/// Each of `rows`, from `to` and `from` on, must have `width` valid bytes.
unsafe fn copy_rows<const WIDTH: usize>(direction: Direction, to: usize, from: usize, width: usize, rows: Axis) {
    for row in 0..rows.count {
        let (to, from) = (to + row * rows.to, from + row * rows.from);
        // SAFETY: the row is one of `rows`.
        unsafe {
            match WIDTH {
                0 => bulk::copy_in_process(direction, to, from, width),
                _ => (to as *mut [u8; WIDTH]).write((from as *const [u8; WIDTH]).read()),
            }
        }
    }
}

pub(super) fn visit_offsets(
    to: usize,
    from: usize,
    axes: &[Axis],
    visit: &mut impl FnMut(usize, usize) -> Result<()>,
) -> Result<()> {
    match axes.split_last() {
        None => visit(to, from),
        Some((axis, inner)) => {
            (0..axis.count).try_for_each(|i| visit_offsets(to + i * axis.to, from + i * axis.from, inner, visit))
        }
    }
}
