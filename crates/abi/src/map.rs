//! The parallel arrays that describe a construct's list items.

use super::borrow_c_array;
use offramp_base::address::{HostAddr, HostRange, MAX_OBJECT_SIZE};
use offramp_base::error::Result;
use offramp_base::source::VariableName;
use std::ffi::{c_char, c_void};

pub const OMPTARGET_MAP_TO: u64 = 0x1;
pub const OMPTARGET_MAP_FROM: u64 = 0x2;
pub const OMPTARGET_MAP_ALWAYS: u64 = 0x4;
pub const OMPTARGET_MAP_DELETE: u64 = 0x8;
pub const OMPTARGET_MAP_PTR_AND_OBJ: u64 = 0x10;
pub const OMPTARGET_MAP_TARGET_PARAM: u64 = 0x20;
pub const OMPTARGET_MAP_RETURN_PARAM: u64 = 0x40;
pub const OMPTARGET_MAP_PRIVATE: u64 = 0x80;
pub const OMPTARGET_MAP_LITERAL: u64 = 0x100;
pub const OMPTARGET_MAP_IMPLICIT: u64 = 0x200;
pub const OMPTARGET_MAP_CLOSE: u64 = 0x400;
pub const OMPTARGET_MAP_PRESENT: u64 = 0x1000;
pub const OMPTARGET_MAP_OMPX_HOLD: u64 = 0x2000;
pub const OMPTARGET_MAP_ATTACH: u64 = 0x4000;
pub const OMPTARGET_MAP_FB_NULLIFY: u64 = 0x8000;
pub const OMPTARGET_MAP_NON_CONTIG: u64 = 0x1000_0000_0000;
/// The index of the item's parent, plus one.
pub const OMPTARGET_MAP_MEMBER_OF: u64 = 0xffff_0000_0000_0000;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct MapType: u64 {
        const TO = OMPTARGET_MAP_TO;
        const FROM = OMPTARGET_MAP_FROM;
        const ALWAYS = OMPTARGET_MAP_ALWAYS;
        const DELETE = OMPTARGET_MAP_DELETE;
        const PTR_AND_OBJ = OMPTARGET_MAP_PTR_AND_OBJ;
        const TARGET_PARAM = OMPTARGET_MAP_TARGET_PARAM;
        const RETURN_PARAM = OMPTARGET_MAP_RETURN_PARAM;
        const PRIVATE = OMPTARGET_MAP_PRIVATE;
        const LITERAL = OMPTARGET_MAP_LITERAL;
        const IMPLICIT = OMPTARGET_MAP_IMPLICIT;
        const CLOSE = OMPTARGET_MAP_CLOSE;
        const PRESENT = OMPTARGET_MAP_PRESENT;
        const HOLD = OMPTARGET_MAP_OMPX_HOLD;
        const ATTACH = OMPTARGET_MAP_ATTACH;
        const NULLIFY = OMPTARGET_MAP_FB_NULLIFY;
        const NON_CONTIG = OMPTARGET_MAP_NON_CONTIG;
        const MEMBER_OF = OMPTARGET_MAP_MEMBER_OF;
    }
}

impl MapType {
    /// The parent's index. It wraps, and can be off by one, among a mapper's components.
    pub fn get_parent_index(self) -> Option<usize> {
        ((self.bits() >> 48) as usize).checked_sub(1)
    }
}

/// One dimension of a strided section; an `OMPTARGET_MAP_NON_CONTIG` item points at an array of them.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct SectionDimension {
    pub offset: u64,
    pub count: u64,
    pub stride: u64,
}
assert_layout!(SectionDimension, 24, 8, { offset: 0, count: 8, stride: 16 });

/// A user-defined mapper: it calls `__tgt_push_mapper_component` with `handle` for each item that it maps.
pub type Mapper = unsafe extern "C" fn(*mut c_void, usize, usize, i64, i64, *const c_char);

/// One list item, as the compiler describes it.
#[derive(Clone, Copy)]
pub struct Argument {
    pub base: usize,
    pub begin: usize,
    pub size: i64,
    pub kind: MapType,
    pub name: VariableName,
    pub mapper: Option<Mapper>,
}

impl Argument {
    /// The item's host bytes, or an error for a size that no object has.
    #[inline]
    pub fn get_host_range(&self) -> Result<HostRange> {
        let Self { begin, size, name, .. } = *self;
        if size as usize > MAX_OBJECT_SIZE {
            bail!("{name} has size {size}, outside the range 0 to {MAX_OBJECT_SIZE} bytes");
        }
        // A zero-length item may be any pointer, even one that is no address.
        Ok(HostRange { begin: HostAddr(begin), end: HostAddr(begin.saturating_add(size as usize)) })
    }
}

/// A construct's arrays.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    count: i32,
    bases: *mut usize,
    begins: *const usize,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const Option<Mapper>,
    arrays: std::marker::PhantomData<&'a ()>,
}

impl<'a> Arguments<'a> {
    /// # Safety
    /// - `bases`, `begins`, `sizes`, `types`, `names` and `mappers` must each be null or hold `count` elements for `'a`.
    /// - The elements of `bases` must be writable, and those of `names` null or C strings.
    /// - If `count` may be negative or one of the first four arrays null, call [`Arguments::validate_arrays`] first.
    #[inline(always)]
    pub unsafe fn new(
        count: i32,
        bases: *mut *mut c_void,
        begins: *const *mut c_void,
        sizes: *const i64,
        types: *const i64,
        names: *const *const c_char,
        mappers: *const *const c_void,
    ) -> Self {
        let (bases, begins, mappers) = (bases.cast(), begins.cast(), mappers.cast());
        Self { count, bases, begins, sizes, types, names, mappers, arrays: std::marker::PhantomData }
    }

    /// Separate from `new`, since moving the value out of a `Result` costs an empty launch a tenth of its time.
    #[inline(always)]
    pub fn validate_arrays(&self) -> Result<()> {
        let Ok(count) = usize::try_from(self.count) else { bail!("the argument count {} is negative", self.count) };
        // SAFETY: `new` requires each array to be null or to hold `count` elements.
        unsafe {
            borrow_c_array(self.bases, count, "base pointers")?;
            borrow_c_array(self.begins, count, "pointers")?;
            borrow_c_array(self.sizes, count, "sizes")?;
            borrow_c_array(self.types, count, "map types").map(drop)
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn len(&self) -> usize {
        self.count as usize
    }

    #[inline]
    pub fn get(&self, index: usize) -> Argument {
        assert!(index < self.len());
        // SAFETY: the index is in bounds, and `new` requires each array to hold `count` elements.
        unsafe {
            Argument {
                base: *self.bases.add(index),
                begin: *self.begins.add(index),
                size: *self.sizes.add(index),
                kind: MapType::from_bits_retain(*self.types.add(index) as u64),
                name: if self.names.is_null() {
                    VariableName::default()
                } else {
                    VariableName::new(*self.names.add(index))
                },
                mapper: if self.mappers.is_null() { None } else { *self.mappers.add(index) },
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Argument> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Returns an address to the program, for `use_device_ptr` and `use_device_addr`.
    pub fn set_base(&self, index: usize, address: usize) {
        assert!(index < self.len());
        // SAFETY: the index is in bounds, and `new` requires the elements of `bases` to be writable.
        unsafe { *self.bases.add(index) = address }
    }
}
