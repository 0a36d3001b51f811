//! Addresses that cannot be mixed up, and the copy that moves bytes between them.

use std::ffi::c_void;
use std::fmt;
use std::ops::{Add, Sub};

pub const WORD_SIZE: usize = size_of::<usize>();
pub const PAGE_SIZE: usize = 4096;
/// No address space on x86-64 Linux reaches this far, so no object is this large.
pub const ADDRESS_LIMIT: usize = 1 << 56;
pub const MAX_OBJECT_SIZE: usize = ADDRESS_LIMIT - 1;

macro_rules! address {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub usize);

        impl $name {
            pub fn of<T>(pointer: *const T) -> Self {
                Self(pointer as usize)
            }

            pub fn as_ptr(self) -> *mut c_void {
                self.0 as *mut c_void
            }
        }

        // Arithmetic wraps, since the base of an array section may lie on either side of its first element.
        impl Add<usize> for $name {
            type Output = Self;
            fn add(self, bytes: usize) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl Sub for $name {
            type Output = usize;
            fn sub(self, origin: Self) -> usize {
                self.0.wrapping_sub(origin.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }
    };
}

address!(
    /// An address in the program's own memory.
    HostAddr
);
address!(
    /// An address in a device's memory.
    DeviceAddr
);

impl HostAddr {
    /// The value of the pointer stored here.
    ///
    /// # Safety
    /// Eight bytes must be readable at `self`.
    pub unsafe fn read_pointer(self) -> HostAddr {
        // SAFETY: eight bytes are readable at `self`. Pointers in packed structs are not aligned.
        HostAddr(unsafe { (self.0 as *const usize).read_unaligned() })
    }
}

/// The host bytes from `begin` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostRange {
    pub begin: HostAddr,
    pub end: HostAddr,
}

impl HostRange {
    pub fn new(begin: HostAddr, len: usize) -> Self {
        Self { begin, end: begin + len }
    }

    pub fn len(self) -> usize {
        self.end - self.begin
    }

    pub fn is_empty(self) -> bool {
        self.begin >= self.end
    }

    /// Whether `other` lies inside. An empty range does when the byte at its address does.
    pub fn contains(self, other: HostRange) -> bool {
        self.begin <= other.begin && other.end <= self.end && other.begin < self.end
    }

    /// The smallest range that contains both.
    pub fn join(self, other: HostRange) -> HostRange {
        HostRange { begin: self.begin.min(other.begin), end: self.end.max(other.end) }
    }

    pub fn intersect(self, other: HostRange) -> HostRange {
        HostRange { begin: self.begin.max(other.begin), end: self.end.min(other.end) }
    }
}

impl fmt::Display for HostRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}, {}) ({} bytes)", self.begin, self.end, self.len())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    FromDevice,
}

impl Direction {
    /// Orders `host` and `device` as (destination, source).
    pub fn to_destination_and_source<T>(self, host: T, device: T) -> (T, T) {
        match self {
            Direction::ToDevice => (device, host),
            Direction::FromDevice => (host, device),
        }
    }

    /// Sorts a destination and a source into (host, device).
    pub fn to_host_and_device<T>(self, to: T, from: T) -> (T, T) {
        self.to_destination_and_source(to, from)
    }
}

/// `memmove`, without the call for the scalars that most maps are.
///
/// # Safety
/// `len` bytes must be readable at `from` and writable at `to`.
#[inline]
pub unsafe fn move_bytes(to: usize, from: usize, len: usize) {
    // SAFETY: each arm reads `len` bytes at `from` and writes `len` bytes at `to`, with no alignment requirement.
    unsafe {
        match len {
            4 => (to as *mut u32).write_unaligned((from as *const u32).read_unaligned()),
            8 => (to as *mut u64).write_unaligned((from as *const u64).read_unaligned()),
            _ => std::ptr::copy(from as *const u8, to as *mut u8, len),
        }
    }
}
