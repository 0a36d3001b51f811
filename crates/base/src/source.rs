//! Where in the program a construct or variable is. The strings are parsed only when something is shown.

use std::ffi::{CStr, c_char};
use std::fmt;

/// A compiler's `;a;b;line;column;;` string.
#[derive(Debug, PartialEq, Eq)]
pub struct SourceFields<'a> {
    pub file: &'a str,
    /// A function in a location, a variable in a name.
    pub name: &'a str,
    pub line: u32,
    pub column: u32,
}

impl<'a> SourceFields<'a> {
    /// Parses `;file;function;line;column;;`. Without `-g` clang leaves "unknown" and line 0, which gives `None`.
    pub fn parse_location(text: &'a str) -> Option<Self> {
        let (rest, column) = text.strip_prefix(';')?.strip_suffix(";;")?.rsplit_once(';')?;
        let (rest, line) = rest.rsplit_once(';')?;
        let (file, name) = rest.rsplit_once(';')?;
        let fields = SourceFields { file, name, line: line.parse().ok()?, column: column.parse().ok()? };
        (fields.file != "unknown" || fields.line != 0).then_some(fields)
    }

    /// Parses a variable's string: clang puts the name first, flang the file.
    pub fn parse_variable_name(text: &'a str) -> Option<Self> {
        let fields = Self::parse_location(text)?;
        let is_c_source = |file: &str| [".c", ".cc", ".cpp", ".cxx", ".h", ".hpp"].iter().any(|e| file.ends_with(e));
        if is_fortran(fields.file) && !is_c_source(fields.name) {
            Some(fields)
        } else {
            Some(SourceFields { file: fields.name, name: fields.file, ..fields })
        }
    }
}

pub fn is_fortran(file: &str) -> bool {
    let extension = file.rsplit_once('.').map_or("", |(_, extension)| extension);
    ["f", "for", "f77", "f90", "f95", "f03", "f08"].iter().any(|known| known.eq_ignore_ascii_case(extension))
}

pub fn is_in_address_space(address: usize) -> bool {
    // SAFETY: `msync` with `MS_ASYNC` only reports whether the page is mapped.
    unsafe { libc::msync((address & !(crate::address::PAGE_SIZE - 1)) as *mut _, 1, libc::MS_ASYNC) == 0 }
}

/// The address of a C string in the program, or 0.
#[derive(Clone, Copy, Debug, Default)]
struct StringAddress(usize);

impl StringAddress {
    /// Mappings can outlive the library whose strings describe them, so this first checks that it is still there.
    fn read_string(self) -> Option<String> {
        let mapped = self.0 != 0 && is_in_address_space(self.0);
        // SAFETY: compilers emit these strings with a terminator.
        mapped.then(|| unsafe { CStr::from_ptr(self.0 as *const c_char) }.to_string_lossy().into_owned())
    }
}

/// The source location of a construct. Shows as ` at file:line:column`, or as nothing when it is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct SourceLocation(StringAddress);

impl SourceLocation {
    /// # Safety
    /// `text` must be null or a C string.
    pub unsafe fn new(text: *const c_char) -> Self {
        Self(StringAddress(text as usize))
    }

    pub fn get_address(self) -> usize {
        self.0.0
    }

    /// Reads the location's fields, if the compiler gave them.
    pub fn with_fields<T>(self, read: impl FnOnce(SourceFields) -> T) -> Option<T> {
        SourceFields::parse_location(&self.0.read_string()?).map(read)
    }
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.with_fields(|SourceFields { file, line, column, .. }| write!(f, " at {file}:{line}:{column}"))
            .unwrap_or(Ok(()))
    }
}

/// The name of a mapped variable. Shows in quotes, or as `an unnamed item`.
#[derive(Clone, Copy, Debug, Default)]
pub struct VariableName(StringAddress);

impl VariableName {
    /// # Safety
    /// `text` must be null or a C string: a compiler's description, or the plain name of a global.
    pub unsafe fn new(text: *const c_char) -> Self {
        Self(StringAddress(text as usize))
    }

    pub fn as_ptr(self) -> *const c_char {
        self.0.0 as *const c_char
    }

    /// The first field of a compiler's description: from clang the list item's text, from flang the file. Unlike the
    /// other accessors, this makes no system call.
    ///
    /// # Safety
    /// The string of `self` must stay loaded for `'a`.
    #[inline]
    pub unsafe fn borrow_first_field<'a>(self) -> &'a [u8] {
        // SAFETY: a pointer that is not null addresses a C string that stays loaded.
        let text = if self.0.0 == 0 { c"" } else { unsafe { CStr::from_ptr(self.as_ptr()) } };
        let fields = text.to_bytes().strip_prefix(b";").unwrap_or_default();
        fields.split(|&byte| byte == b';').next().unwrap_or_default()
    }

    /// # Safety
    /// The string of `self` must stay loaded during the call.
    #[cold]
    pub unsafe fn is_from_fortran(self) -> bool {
        // SAFETY: the string stays loaded during the call.
        str::from_utf8(unsafe { self.borrow_first_field() }).is_ok_and(is_fortran)
    }

    /// The file and line that declare the variable with which the list item begins.
    pub fn get_declaration(self) -> Option<(String, u32)> {
        self.with_fields(|fields| (fields.file.into(), fields.line))
    }

    pub fn with_fields<T>(self, read: impl FnOnce(SourceFields) -> T) -> Option<T> {
        SourceFields::parse_variable_name(&self.0.read_string()?).map(read)
    }

    pub fn get_text(self) -> Option<String> {
        let text = self.0.read_string()?;
        let name = if text.starts_with(';') { SourceFields::parse_variable_name(&text)?.name } else { &text };
        // flang's name for what it maps implicitly.
        (name != "unknown").then(|| name.into())
    }
}

impl fmt::Display for VariableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.get_text() {
            Some(name) => write!(f, "'{name}'"),
            None => f.write_str("an unnamed item"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_compilers_orders_are_read() {
        let expected = |file, name| Some(SourceFields { file, name, line: 7, column: 3 });
        assert_eq!(SourceFields::parse_location(";a;b.c;main;7;3;;"), expected("a;b.c", "main"));
        assert_eq!(SourceFields::parse_variable_name(";s.p[0:n];a.c;7;3;;"), expected("a.c", "s.p[0:n]"));
        assert_eq!(SourceFields::parse_variable_name(";s.f;a.cpp;7;3;;"), expected("a.cpp", "s.f"));
        assert_eq!(SourceFields::parse_variable_name(";src/a.F90;grid;7;3;;"), expected("src/a.F90", "grid"));
        assert_eq!(SourceFields::parse_variable_name(";unknown;unknown;0;0;;"), None);
    }
}
