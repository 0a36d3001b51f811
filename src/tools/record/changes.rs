//! The bytes that a kernel changed, as runs: a 64-bit offset in the snapshot, a 64-bit length, and the bytes.

use crate::error::Result;

const HEADER_BYTES: usize = 16;

/// Passes the runs in which `after` differs from `before` to `write`. Both are at `offset` in their snapshots.
pub fn encode_changes(
    before: &[u8],
    after: &[u8],
    offset: usize,
    write: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    if before == after {
        return Ok(());
    }
    let (mut encoded, mut differences) =
        (Vec::new(), (0..after.len()).filter(|&index| before[index] != after[index]).peekable());
    while let Some(start) = differences.next() {
        let mut end = start + 1;
        // A gap that is shorter than a header costs less inside the run.
        while let Some(index) = differences.next_if(|&index| index <= end + HEADER_BYTES) {
            end = index + 1;
        }
        encoded.extend([offset + start, end - start].map(usize::to_le_bytes).as_flattened());
        encoded.extend(&after[start..end]);
    }
    write(&encoded)
}

/// `None` if a run is truncated or lies outside `before`.
pub fn apply_changes(before: &[u8], mut changes: &[u8]) -> Option<Vec<u8>> {
    let mut after = before.to_vec();
    while !changes.is_empty() {
        let [offset, len]: [usize; 2] = bytemuck::pod_read_unaligned(changes.split_off(..HEADER_BYTES)?);
        after.get_mut(offset..)?.get_mut(..len)?.copy_from_slice(changes.split_off(..len)?);
    }
    Some(after)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn changes_reproduce_the_snapshot(edits in prop::collection::vec((0..500usize, 1..255u8), 1..40), split in 0..500usize) {
            let (before, mut after, mut changes) = ([0; 500], [0; 500], Vec::new());
            edits.iter().for_each(|&(index, byte)| after[index] = byte);
            for range in [0..split, split..500] {
                let mut write = |bytes: &[u8]| {
                    changes.extend(bytes);
                    Ok(())
                };
                encode_changes(&before[range.clone()], &after[range.clone()], range.start, &mut write).unwrap();
            }
            prop_assert!(changes.len() <= (edits.len() * (HEADER_BYTES + 1)).min(500 + 2 * HEADER_BYTES));
            prop_assert_eq!(apply_changes(&before, &changes).unwrap(), after);
            prop_assert_eq!(apply_changes(&before, &changes[..changes.len() - 1]), None);
        }
    }
}
