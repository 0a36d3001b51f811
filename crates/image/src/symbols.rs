//! The kernels and variables that an image defines, for launches that come with no entry table.

use rustc_hash::FxHashMap;
use std::ffi::CString;

/// No driver takes more bytes of parameters.
pub const MAX_PARAMETER_BYTES: usize = 32 << 10;

/// Where a kernel expects one argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub offset: usize,
    pub size: usize,
}

impl Parameter {
    /// Where a C struct would put a member that follows `end` bytes.
    #[inline]
    pub fn append_after(end: usize, size: usize, align: usize) -> Option<Self> {
        debug_assert!(align.is_power_of_two());
        Some(Self { offset: end.checked_add(align - 1)? & !(align - 1), size })
            .filter(|parameter| parameter.is_within_limit())
    }

    #[inline]
    pub fn get_end_offset(self) -> usize {
        self.offset + self.size
    }

    #[inline]
    fn is_within_limit(self) -> bool {
        self.offset.saturating_add(self.size) <= MAX_PARAMETER_BYTES
    }
}

pub struct Variable {
    pub name: CString,
    pub size: usize,
    /// The host would fault if it wrote to it.
    pub read_only: bool,
}

#[derive(Default)]
pub struct ImageSymbols {
    /// Each with its parameters in ascending order, unless the image does not describe them, as a CPU's does not.
    pub kernels: FxHashMap<CString, Option<Vec<Parameter>>>,
    pub variables: Vec<Variable>,
}

impl ImageSymbols {
    pub(super) fn add_kernel(&mut self, name: &[u8], parameters: Option<Vec<Parameter>>) {
        let is_valid = |list: &Vec<Parameter>| {
            list.iter().all(|p| p.is_within_limit()) && list.is_sorted_by(|a, b| a.get_end_offset() <= b.offset)
        };
        if let (Ok(name), true) = (CString::new(name), parameters.as_ref().is_none_or(is_valid)) {
            self.kernels.insert(name, parameters);
        }
    }

    pub(super) fn add_variable(&mut self, name: &[u8], size: usize, read_only: bool) {
        // The other names are the compiler's own, which a driver need not find.
        let is_declared = !matches!(name.first(), None | Some(b'$' | b'.')) && !name.ends_with(b".kd");
        if let (Ok(name), true) = (CString::new(name), is_declared && size > 0) {
            self.variables.push(Variable { name, size, read_only });
        }
    }
}
