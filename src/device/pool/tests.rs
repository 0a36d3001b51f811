use super::*;
use crate::abi::AsyncBlock;
use proptest::prelude::*;
use std::collections::BTreeSet;

#[test]
fn every_size_has_the_smallest_class_that_holds_it() {
    for size in 1..=MAX_SLOT_SIZE {
        let class = get_size_class(size);
        assert!(get_slot_size(class) >= size && (class == 0 || get_slot_size(class - 1) < size), "{size}");
    }
}

#[test]
fn arrays_of_one_size_get_different_page_offsets_on_the_cpu() {
    for size in [MIN_COLORED_SIZE, 20_000, 1 << 17, MAX_SLOT_SIZE, 1 << 20] {
        let (mut pool, mut next) = (Pool::new(1 << 30, PAGE_SIZE, false), 1 << 40);
        let mut requests = [AllocationRequest::with_host_alignment(16, size, 16); 16];
        while let Err(miss) = pool.allocate_blocks(&mut requests, 0) {
            pool.add_chunk(miss, DeviceAddr(next));
            next += miss.size;
        }
        let offsets = BTreeSet::from(requests.map(|request| request.block.address.0 % PAGE_SIZE));
        assert!(offsets.len() >= 12, "{size}: {offsets:?}");
    }
}

fn generate_request() -> impl Strategy<Value = AllocationRequest> {
    let size = prop_oneof![1..64usize, 1..5000usize, 1..600_000usize];
    (any::<usize>(), size, 0..14u32, any::<bool>()).prop_map(|(address, size, shift, is_independent)| {
        let request = AllocationRequest::with_host_alignment(address, size, 1 << shift);
        if is_independent { request.with_independent_lifetime() } else { request }
    })
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn blocks_are_aligned_disjoint_and_all_returned(
        is_coalescing: bool,
        steps in prop::collection::vec((prop::collection::vec(generate_request(), 0..6), 0..8usize), 1..60),
    ) {
        let limit = 2 << 20;
        let mut pool = Pool::new(8 * limit, 256, is_coalescing);
        let (mut chunks, mut live, mut next) = (BTreeMap::new(), Vec::<AllocationRequest>::new(), 1 << 40);
        for (mut requests, free_count) in steps {
            while let Err(miss) = pool.allocate_blocks(&mut requests, 0) {
                next = (next + 256usize).next_multiple_of(256);
                chunks.insert(next, miss.size);
                pool.add_chunk(miss, DeviceAddr(next));
                next += miss.size;
            }
            for new in requests {
                let start = new.block.address.0;
                let keeps_line_offset = !is_coalescing && new.size >= MIN_LINE_MATCHED_SIZE;
                let line_offset = if keeps_line_offset { new.line_offset.into() } else { 0 };
                prop_assert_eq!(start % new.align as usize, usize::from(new.offset | line_offset));
                let (chunk, size) = chunks.range(..=start).next_back().unwrap();
                prop_assert!(start + new.size <= chunk + size);
                let is_disjoint = |old: &AllocationRequest| old.block.address.0 + old.size <= start || start + new.size <= old.block.address.0;
                prop_assert!(live.iter().all(is_disjoint));
                live.push(new);
            }
            for index in 0..free_count.min(live.len()) {
                pool.free_block(Block::from(AsyncBlock::from(live.swap_remove(index * 7 % live.len()).block)));
            }
            pool.enforce_limit();
            if free_count % 3 == 0 {
                pool.release_idle_memory();
            }
            prop_assert!(pool.idle_large_bytes <= limit);
            for chunk in pool.pending_frees.drain(..) {
                prop_assert_eq!(chunks.remove(&chunk.address.0), Some(chunk.size));
                let inside = |request: &AllocationRequest| request.block.address - chunk.address < chunk.size;
                prop_assert!(!live.iter().any(inside));
            }
        }
        live.iter().for_each(|request| pool.free_block(request.block));
        if is_coalescing {
            pool.trim_pool(0);
        } else {
            // The first call only starts the period for which the memory is idle.
            pool.release_idle_memory();
            prop_assert!(!pool.release_idle_memory());
        }
        prop_assert_eq!(pool.pending_frees.len(), chunks.len());
    }
}
