//! Device memory for recordings: allocating it at the recorded addresses, and relocating pointers.

use crate::address::{DeviceAddr, WORD_SIZE};
use crate::backend::fixed_address::ALLOCATION_GRANULARITY;
use crate::device::Device;
use crate::error::Result;
use std::ops::Range;

/// Memory that covers some ranges of addresses.
pub struct Reservation {
    device: &'static Device,
    pub spans: Vec<Range<usize>>,
}

impl Reservation {
    pub fn new(device: &'static Device, ranges: impl Iterator<Item = Range<usize>>) -> Result<Self> {
        let mut spans: Vec<_> = ranges
            .map(|r| {
                r.start / ALLOCATION_GRANULARITY * ALLOCATION_GRANULARITY
                    ..r.end.next_multiple_of(ALLOCATION_GRANULARITY)
            })
            .collect();
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|next, span| {
            let touches = next.start <= span.end;
            span.end = if touches { span.end.max(next.end) } else { span.end };
            touches
        });
        let mut reservation = Self { device, spans: Vec::new() };
        for span in spans.into_iter().filter(|span| !span.is_empty()) {
            device.allocate_at(DeviceAddr(span.start), span.len()).map_err(|error| {
                error.add_context(format_args!(
                    "cannot allocate {} bytes at the recorded address {:#x}",
                    span.len(),
                    span.start
                ))
            })?;
            reservation.spans.push(span);
        }
        Ok(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for span in &self.spans {
            // SAFETY: this reservation allocated the span, and each run has waited for its work.
            let _ = unsafe { self.device.free_at(DeviceAddr(span.start), span.len()) };
        }
    }
}

/// An image's variables are wherever it was loaded this time, so pointers to them are relocated.
pub struct Relocations(Vec<(Range<usize>, usize)>);

impl Relocations {
    /// Each is a recorded range, and where it starts now.
    pub fn new(mut relocations: Vec<(Range<usize>, usize)>) -> Self {
        relocations.retain(|(old, new)| old.start != *new);
        relocations.sort_unstable_by_key(|(old, _)| old.start);
        Self(relocations)
    }

    /// Takes each aligned word that holds such an address for a pointer. The bytes were at `address`.
    pub fn relocate_pointers(&self, bytes: &mut [u8], address: usize) {
        let Some(bytes) = bytes.get_mut(address.wrapping_neg() % WORD_SIZE..).filter(|_| !self.0.is_empty()) else {
            return;
        };
        for word in bytes.as_chunks_mut::<WORD_SIZE>().0 {
            let value = usize::from_le_bytes(*word);
            let candidate = self.0[..self.0.partition_point(|(old, _)| old.start <= value)].last();
            if let Some((old, new)) = candidate.filter(|(old, _)| value < old.end) {
                *word = (new + (value - old.start)).to_le_bytes();
            }
        }
    }
}
