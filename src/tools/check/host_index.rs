//! The mappings by host address. It has its own lock, since drivers call `free` under the checker's.

use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// A device number and a device address.
pub type ShadowKey = (usize, usize);
type HostIndex = BTreeSet<(usize, ShadowKey)>;

/// Marks the start of a host hazard, so that the hook on `free` finds it.
pub const HAZARD_KEY: ShadowKey = (usize::MAX, 0);

/// Enough neighbours to include the mapping of an address on each device.
const NEIGHBOUR_COUNT: usize = 8;

static HOST_INDEX: RwLock<HostIndex> = RwLock::new(BTreeSet::new());

fn lock_for_reading() -> RwLockReadGuard<'static, HostIndex> {
    HOST_INDEX.read().expect("a panic aborts")
}

pub fn lock_for_writing() -> RwLockWriteGuard<'static, HostIndex> {
    HOST_INDEX.write().expect("a panic aborts")
}

/// The nearest mappings that begin below `host_address`.
pub fn find_mappings_before(host_address: usize) -> SmallVec<ShadowKey, NEIGHBOUR_COUNT> {
    lock_for_reading().range(..(host_address, (0, 0))).rev().filter_map(get_mapping_key).take(NEIGHBOUR_COUNT).collect()
}

/// The nearest mappings that begin at or above `host_address`.
pub fn find_mappings_from(host_address: usize) -> SmallVec<ShadowKey, NEIGHBOUR_COUNT> {
    lock_for_reading().range((host_address, (0, 0))..).filter_map(get_mapping_key).take(NEIGHBOUR_COUNT).collect()
}

fn get_mapping_key(&(_, key): &(usize, ShadowKey)) -> Option<ShadowKey> {
    (key != HAZARD_KEY).then_some(key)
}

/// The mappings that begin in `host`, and [`HAZARD_KEY`] for each hazard that does.
pub fn find_mappings_in(host: Range<usize>) -> Vec<ShadowKey> {
    lock_for_reading().range((host.start, (0, 0))..(host.end, (0, 0))).map(|&(_, key)| key).collect()
}
