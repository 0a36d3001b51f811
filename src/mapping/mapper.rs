//! User-defined mappers: compiled functions that expand one list item into components.

use super::construct::Construct;
use crate::abi::{Argument, MapType, Mapper};
use crate::error::Result;
use crate::source::VariableName;
use std::ffi::{c_char, c_void};

/// What a mapper's handle points at.
struct MapperExpansion<'a> {
    construct: &'a mut Construct,
    /// The modifiers of the list item that apply to each of its components.
    inherited_modifiers: MapType,
    name: VariableName,
    component_count: i64,
    result: Result<()>,
}

impl Construct {
    /// Adds the components that `mapper` yields for `argument`.
    ///
    /// # Safety
    /// `mapper` must be the function that the compiler emitted for `argument`, which must meet the preconditions of
    /// [`Construct::add_argument`].
    #[inline]
    pub(super) unsafe fn expand_mapper(&mut self, mapper: Mapper, argument: &Argument) -> Result<()> {
        let Argument { base, begin, size, kind, name, .. } = *argument;
        let inherited_modifiers = kind & (MapType::ALWAYS | MapType::DELETE | MapType::CLOSE | MapType::HOLD);
        let mut expansion =
            MapperExpansion { construct: self, inherited_modifiers, name, component_count: 0, result: Ok(()) };
        // SAFETY: `mapper` gets the fields of its own `argument`, and a handle that outlives the call.
        unsafe { mapper((&raw mut expansion).cast(), base, begin, size, kind.bits() as i64, name.as_ptr()) };
        expansion.result
    }

    /// # Safety
    /// - `handle` must be the first argument of a mapper that is still running.
    /// - `name` must be null or a C string.
    /// - `base`, `begin`, `size` and `kind` must meet the preconditions of [`Construct::add_argument`].
    #[inline]
    pub unsafe fn add_component(
        handle: *mut c_void,
        base: usize,
        begin: usize,
        size: i64,
        kind: i64,
        name: *const c_char,
    ) {
        // SAFETY: `handle` points at the expansion of `expand_mapper`, which does not use it until the mapper returns.
        let expansion = unsafe { &mut *handle.cast::<MapperExpansion>() };
        expansion.component_count += 1;
        if expansion.result.is_ok() {
            // SAFETY: a `name` that is not null is a C string.
            let name = if name.is_null() { expansion.name } else { unsafe { VariableName::new(name) } };
            let kind = (MapType::from_bits_retain(kind as u64) | expansion.inherited_modifiers) - MapType::RETURN_PARAM;
            // SAFETY: `base`, `begin`, `size` and `kind` describe a valid list item.
            expansion.result = unsafe {
                expansion.construct.add_argument(Argument { base, begin, size, kind, name, mapper: None }, None)
            };
        }
    }

    /// # Safety
    /// `handle` must be the first argument of a mapper that is still running.
    #[inline]
    pub unsafe fn get_component_count(handle: *mut c_void) -> i64 {
        // SAFETY: `handle` points at the expansion of `expand_mapper`.
        unsafe { (*handle.cast::<MapperExpansion>()).component_count }
    }
}
