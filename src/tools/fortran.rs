//! flang names an array's descriptor, and only if a clause lists it. The array's data has just its declaration's position.

use crate::source::{SourceLocation, VariableName, is_fortran};
use rustc_hash::{FxHashMap, FxHashSet};

/// What flang gives as the file of a construct.
pub const PLACEHOLDER_FILE: &str = "FIRModule";

/// A file, a line and a column.
type Position = (String, u32, u32);

#[derive(Default)]
pub struct FortranNames {
    by_declaration: FxHashMap<Position, String>,
    parsed_addresses: FxHashSet<usize>,
}

fn parse_declaration(name: VariableName) -> Option<Position> {
    // SAFETY: a name is null or a C string, and flang's have the fields of a location.
    let location = unsafe { SourceLocation::new(name.as_ptr()) };
    location.with_fields(|fields| is_fortran(fields.file).then(|| (fields.file.into(), fields.line, fields.column)))?
}

fn read_declared_name((file, line, column): &Position) -> Option<String> {
    let source = std::fs::read(file).ok()?;
    let text = source.split(|&byte| byte == b'\n').nth((*line as usize).checked_sub(1)?)?;
    let (before, rest) = text.split_at_checked((*column as usize).checked_sub(1)?)?;
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let name =
        rest.split(|byte| !is_in_name(byte)).next().filter(|name| name.first().is_some_and(u8::is_ascii_alphabetic))?;
    // A position inside a name shows that the file has been edited.
    (!before.last().is_some_and(is_in_name)).then(|| String::from_utf8_lossy(name).to_ascii_lowercase())
}

impl FortranNames {
    pub fn record_name(&mut self, name: VariableName) {
        if self.parsed_addresses.insert(name.as_ptr() as usize)
            && let Some((position, text)) = parse_declaration(name).zip(name.get_text())
        {
            self.by_declaration.insert(position, text.split('(').next().unwrap_or_default().into());
        }
    }

    /// The variable of `unnamed`: from a recorded name with the same declaration, or else from the source file.
    pub fn find_name(&self, unnamed: VariableName) -> Option<String> {
        let position = parse_declaration(unnamed)?;
        self.by_declaration.get(&position).cloned().or_else(|| read_declared_name(&position))
    }
}
