//! Decides which counts amount to waste, and what to advise.
//!
//! One run cannot show what other inputs would do. So advice either keeps the program's meaning for any data, or
//! states the condition under which it does. It names only clauses that the map type shows the directive to have.

use super::format::{Counter, Counters, Label, RepeatCandidates};
use offramp_abi::MapType;
use serde::Serialize;

const MIN_LOOP_REPEATS: u64 = 3;
/// A finding is shown if it reaches both limits for time, or both for bytes.
const MIN_NANOSECONDS: u64 = 100_000;
const MIN_TIME_FRACTION: f64 = 0.005;
const MIN_BYTES: u64 = 4096;
const MIN_BYTE_FRACTION: f64 = 0.1;

#[derive(Serialize)]
pub struct Finding {
    pub kind: Kind,
    #[serde(rename = "place")]
    pub location: String,
    pub construct: String,
    pub variable: Option<String>,
    /// The redundant copies or allocations.
    pub cost: Counter,
    /// How many there were at this location in all.
    pub out_of: u64,
    /// How many of the redundant copies were compared in full. The others matched by fingerprint.
    pub compared: Option<u64>,
    /// Follows "N of M".
    pub description: &'static str,
    pub advice: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[serde(rename = "sent_again")]
    DuplicateTransfer,
    #[serde(rename = "sent_back")]
    RoundTripTransfer,
    #[serde(rename = "fetched_unchanged")]
    RedundantDownload,
    AllocatedInLoop,
    NeverUsed,
}

impl Finding {
    pub fn exceeds_threshold(&self, total_time: u64, copied_bytes: u64, allocated_bytes: u64) -> bool {
        let Counter { bytes, nanoseconds, .. } = self.cost;
        let total_bytes = if self.kind == Kind::AllocatedInLoop { allocated_bytes } else { copied_bytes };
        (nanoseconds >= MIN_NANOSECONDS && nanoseconds as f64 >= MIN_TIME_FRACTION * total_time as f64)
            || (bytes >= MIN_BYTES && bytes as f64 >= MIN_BYTE_FRACTION * total_bytes as f64)
    }
}

fn describe_kind(kind: Kind) -> &'static str {
    match kind {
        Kind::DuplicateTransfer => "uploads sent the same bytes again",
        Kind::RoundTripTransfer => "uploads sent back what had just been downloaded",
        Kind::RedundantDownload => "downloads brought back unchanged data",
        Kind::AllocatedInLoop => "allocations repeated an earlier one",
        Kind::NeverUsed => "uploads were followed by no kernel",
    }
}

fn choose_advice(kind: Kind, label: &Label, applies_always: bool) -> &'static str {
    let has = |bit| label.map_type.is_some_and(|map_type| MapType::from_bits_retain(map_type).contains(bit));
    let is_update = label.construct == "update";
    match kind {
        Kind::DuplicateTransfer | Kind::RoundTripTransfer if is_update => {
            "Update it only after the host has changed it."
        }
        Kind::DuplicateTransfer | Kind::RoundTripTransfer if has(MapType::ALWAYS) => {
            "Remove `always`, and use `target update to` after the host or a kernel has changed it."
        }
        Kind::DuplicateTransfer => {
            "Keep it on the device (`target data` around the loop), and `target update to` it only after the host or \
             a kernel has changed it."
        }
        Kind::RoundTripTransfer => {
            "Keep it on the device (`target data` around both constructs), with `target update from` before the host \
             reads it and `to` after the host writes it."
        }
        Kind::RedundantDownload if is_update => "Update it only after a kernel has written it.",
        Kind::RedundantDownload if has(MapType::IMPLICIT) => {
            "It is mapped implicitly. If no kernel can write it, add `map(to:)` for it."
        }
        Kind::RedundantDownload if has(MapType::TO) => "If no kernel can write it, map it with `to` only.",
        Kind::RedundantDownload if has(MapType::FROM) => {
            "If no kernel can write it, replace its `from` by `alloc`, or in `target exit data` by `release`."
        }
        Kind::RedundantDownload => "If no kernel can write it, give it a map type that does not copy it back.",
        Kind::AllocatedInLoop if label.variable.is_none() => "Allocate once, outside the loop, and reuse the block.",
        Kind::AllocatedInLoop if has(MapType::TO) || has(MapType::FROM) => {
            "If it outlives the loop, `map(alloc:)` it once outside, and map it here with `always` so that it is still copied."
        }
        Kind::AllocatedInLoop => {
            "If it outlives the loop, `map(alloc:)` it once outside, and copy it with `target update` where needed."
        }
        Kind::NeverUsed if !applies_always => "Upload it once, just before the kernel or library call that reads it.",
        Kind::NeverUsed if is_update => {
            "Unless another input runs a kernel here, or a library reads it through omp_get_mapped_ptr, remove the update."
        }
        Kind::NeverUsed => {
            "Unless another input runs a kernel here, or a library reads it through omp_get_mapped_ptr, `map(alloc:)` it."
        }
    }
}

/// Bytes that look redundant, in a row for which the budget allowed no full comparison.
pub fn count_unchecked_bytes(counters: &Counters) -> u64 {
    let all = [counters.duplicate_uploads, counters.round_trip_uploads, counters.redundant_downloads];
    let unchecked = all.iter().filter(|candidates| candidates.confirmed == 0 && candidates.refuted == 0);
    unchecked.map(|candidates| candidates.counter.bytes).fold(0, u64::saturating_add)
}

pub fn find_waste(label: &Label, counters: &Counters) -> Vec<Finding> {
    let (uploads, downloads) = (counters.to_device, counters.from_device);
    // The compiler maps a struct's pointer member together with its pointee, and no clause changes that.
    let is_implicit = label.map_type.is_some_and(|map_type| map_type & MapType::IMPLICIT.bits() != 0);
    let is_implicit_pointer =
        is_implicit && downloads.count > 0 && downloads.bytes / downloads.count <= size_of::<usize>() as u64;
    let make_finding = |kind, cost: Counter, all: Counter, compared| Finding {
        kind,
        location: label.location.clone(),
        construct: label.construct.clone(),
        variable: label.variable.clone(),
        cost: Counter {
            nanoseconds: (all.nanoseconds as f64 * cost.bytes as f64 / all.bytes.max(1) as f64) as u64,
            ..cost
        },
        out_of: all.count,
        compared,
        description: describe_kind(kind),
        advice: choose_advice(kind, label, cost.count == all.count),
    };
    // A single comparison that fails shows that fingerprints miss this data's changes.
    let find_repeats = |kind, RepeatCandidates { counter, confirmed, refuted }, min_count, all| {
        (confirmed > 0 && refuted == 0 && counter.count >= min_count)
            .then(|| make_finding(kind, counter, all, Some(confirmed)))
    };
    let half_of_uploads = uploads.count.div_ceil(2);
    let duplicate = find_repeats(Kind::DuplicateTransfer, counters.duplicate_uploads, half_of_uploads, uploads);
    let round_trip = find_repeats(Kind::RoundTripTransfer, counters.round_trip_uploads, half_of_uploads, uploads);
    let unchanged = find_repeats(Kind::RedundantDownload, counters.redundant_downloads, downloads.count, downloads);

    let mut unused = counters.unused;
    unused.add(counters.awaiting_kernel);
    let never_used =
        (unused.count >= half_of_uploads.max(1)).then(|| make_finding(Kind::NeverUsed, unused, uploads, None));
    // Keeping data on the device ends its allocations too, and `always` would undo that advice.
    let in_loop = (counters.reallocations.count >= MIN_LOOP_REPEATS && duplicate.is_none() && round_trip.is_none())
        .then(|| make_finding(Kind::AllocatedInLoop, counters.reallocations, counters.allocations, None));
    [duplicate, round_trip, unchanged.filter(|_| !is_implicit_pointer), never_used, in_loop]
        .into_iter()
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprints_alone_make_no_finding() {
        let counter = Counter { count: 9, bytes: 900, nanoseconds: 1 };
        let evaluate = |confirmed, refuted| {
            let duplicate_uploads = RepeatCandidates { counter, confirmed, refuted };
            let counters = Counters { to_device: counter, duplicate_uploads, ..Counters::default() };
            (find_waste(&Label::default(), &counters).len(), count_unchecked_bytes(&counters))
        };
        assert_eq!([evaluate(0, 0), evaluate(1, 0), evaluate(8, 1)], [(0, 900), (1, 0), (0, 0)]);
    }
}
