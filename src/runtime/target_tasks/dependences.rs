//! Converts between libomp's dependence records and the graph's accesses.

use super::graph::Access;
use crate::abi::Dependence;
use smallvec::SmallVec;

// From libomp's `kmp_depend_info`.
const IN: u8 = 0x01;
const OUT: u8 = 0x02;
const MUTEX_OR_SET: u8 = 0x04 | 0x08;
const ALL_MEMORY: u8 = 0x80;

pub type Accesses = SmallVec<Access, 8>;

/// A construct's dependences, as the compiler passes them.
#[derive(Clone, Copy)]
pub struct DependenceLists<'a>([&'a [Dependence]; 2]);

impl<'a> DependenceLists<'a> {
    pub fn from_slice(records: &'a [Dependence]) -> Self {
        Self([records, &[]])
    }

    /// # Safety
    /// Each pointer of `lists` must have as many records as the count beside it says, which stay unchanged for `'a`.
    pub unsafe fn from_raw(lists: [(i32, *mut Dependence); 2]) -> Self {
        Self(lists.map(|(count, list)| match count {
            ..=0 => &[],
            // SAFETY: the list has that many records.
            _ => unsafe { std::slice::from_raw_parts(list, count as usize) },
        }))
    }

    /// libomp edits the records that it is given.
    pub fn copy_records(self) -> SmallVec<Dependence, 8> {
        self.0.into_iter().flatten().copied().collect()
    }

    pub fn decode_accesses(self) -> Accesses {
        self.0.into_iter().flatten().filter_map(decode_access).collect()
    }
}

fn decode_access(dependence: &Dependence) -> Option<Access> {
    match dependence.address {
        address if address == usize::MAX || dependence.flags & ALL_MEMORY != 0 => Some(Access::AllMemory),
        // libomp ignores these.
        0 => None,
        address if dependence.flags & OUT != 0 => Some(Access::Out(address)),
        address if dependence.flags & MUTEX_OR_SET != 0 => Some(Access::Set(address)),
        address => Some(Access::In(address)),
    }
}

/// A set becomes `inout`, which orders at least as much.
pub fn encode_access(access: Access) -> Dependence {
    let (address, flags) = match access {
        Access::In(address) => (address, IN),
        Access::Out(address) | Access::Set(address) => (address, IN | OUT),
        Access::AllMemory => (usize::MAX, ALL_MEMORY),
    };
    Dependence { address, len: 1, flags }
}
