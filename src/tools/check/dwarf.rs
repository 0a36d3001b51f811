//! Finds the element type of a list item in the program's DWARF. Unexpected input gives `None`.

use super::object_file::{DwarfReader, load_dwarf, map_object_file};
use crate::address::{ADDRESS_LIMIT, WORD_SIZE};
use crate::os::loader::find_object_extent;
use crate::source::VariableName;
use gimli::constants::*;
use gimli::{AttributeValue, Dwarf, Unit, UnitOffset};
use rustc_hash::FxHashMap;
use std::ops::Range;

const REFERENCE_TAGS: [DwTag; 2] = [DW_TAG_reference_type, DW_TAG_rvalue_reference_type];
const QUALIFIER_TAGS: [DwTag; 5] =
    [DW_TAG_typedef, DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type, DW_TAG_atomic_type];
/// The significant bytes among the 16 of a `long double`.
const LONG_DOUBLE_VALUE_SIZE: usize = 10;
/// A corrupt file may describe a type that contains itself.
const MAX_TYPE_DEPTH: usize = 32;

type Reader = DwarfReader<'static>;
type Entry = gimli::DebuggingInformationEntry<Reader>;

/// The type of the elements of a list item.
pub struct ElementType {
    pub size: usize,
    layout: Layout,
}

enum Layout {
    Scalar,
    Float,
    Pointer,
    /// Any of its bytes may be left unwritten.
    Union,
    Array(Box<ElementType>),
    /// The offset, the path and the type of each member that is not a bit-field.
    Struct(Vec<(usize, String, ElementType)>),
}

impl ElementType {
    /// The path to the scalar at `offset`, or `None` in padding.
    pub fn get_member_path(&self, offset: usize) -> Option<String> {
        match &self.layout {
            Layout::Scalar | Layout::Float | Layout::Pointer => Some(String::new()),
            Layout::Union => None,
            Layout::Array(element) => {
                Some(format!("[{}]{}", offset / element.size, element.get_member_path(offset % element.size)?))
            }
            Layout::Struct(members) => members.iter().find_map(|(start, path, member)| {
                let member_offset = offset.checked_sub(*start).filter(|&member_offset| member_offset < member.size)?;
                Some(format!("{path}{}", member.get_member_path(member_offset)?))
            }),
        }
    }

    /// Whether `range` of an array of this type has four consecutive bytes that are not padding, or is shorter and has
    /// no padding.
    pub fn has_data_in(&self, range: Range<usize>) -> bool {
        let (required_count, mut consecutive_count) = (range.len().min(4), 0);
        range.take(self.size + required_count).any(|offset| {
            consecutive_count = if self.is_data(offset % self.size) { consecutive_count + 1 } else { 0 };
            consecutive_count == required_count
        })
    }

    pub fn is_single_precision(&self) -> bool {
        matches!(self.layout, Layout::Float) && self.size == size_of::<f32>()
    }

    pub fn is_pointer_at(&self, offset: usize) -> bool {
        match &self.layout {
            Layout::Pointer => offset == 0,
            Layout::Array(element) => element.is_pointer_at(offset % element.size),
            Layout::Struct(members) => members.iter().any(|(start, _, member)| {
                (*start..start + member.size).contains(&offset) && member.is_pointer_at(offset - start)
            }),
            _ => false,
        }
    }

    fn is_data(&self, offset: usize) -> bool {
        match &self.layout {
            Layout::Scalar | Layout::Float | Layout::Pointer => true,
            Layout::Union => false,
            Layout::Array(element) => element.is_data(offset % element.size),
            Layout::Struct(members) => members.iter().any(|(start, _, member)| {
                (*start..start + member.size).contains(&offset) && member.is_data(offset - start)
            }),
        }
    }
}

struct Declaration {
    unit_index: usize,
    line: usize,
    type_offset: Option<UnitOffset>,
}

/// The variables and parameters of one executable or library.
struct ObjectIndex {
    dwarf: Dwarf<Reader>,
    units: Vec<Unit<Reader>>,
    declarations: FxHashMap<&'static [u8], Vec<Declaration>>,
}

#[derive(Default)]
pub struct TypeIndex {
    /// By load address.
    objects: FxHashMap<usize, Option<ObjectIndex>>,
}

impl TypeIndex {
    /// `item` is an expression that begins with the variable that `name` declares.
    pub fn find_element_type(&mut self, name: VariableName, item: &str) -> Option<ElementType> {
        let line = name.get_declaration().map(|(_, line)| line as usize);
        let load_address = find_object_extent(name.as_ptr() as usize)?.begin.0;
        let index = self.objects.entry(load_address).or_insert_with(|| ObjectIndex::load(load_address)).as_ref()?;
        let (variable, path) = split_identifier(item);
        let declarations = index.declarations.get(variable.as_bytes())?.iter();
        let declarations = declarations.filter(|declaration| line.is_none_or(|line| declaration.line == line));
        let unit_index = declarations.clone().next()?.unit_index;
        let types = TypeReader { dwarf: &index.dwarf, unit: &index.units[unit_index] };
        // Templates and macros declare one name on one line with several types.
        let mut element_types = declarations
            .take_while(|declaration| declaration.unit_index == unit_index)
            .map(|declaration| types.resolve_path(declaration.type_offset?, path));
        let first = element_types.next()??;
        element_types.all(|other| other.is_some_and(|other| other.size == first.size)).then_some(first)
    }
}

impl ObjectIndex {
    fn load(address: usize) -> Option<Self> {
        let dwarf = load_dwarf(map_object_file(address)?)?;
        let mut headers = dwarf.units();
        let units: Vec<_> = std::iter::from_fn(|| headers.next().ok()?).flat_map(|header| dwarf.unit(header)).collect();
        let mut declarations = FxHashMap::<_, Vec<_>>::default();
        for (unit_index, unit) in units.iter().enumerate() {
            let (mut cursor, types) = (unit.entries(), TypeReader { dwarf: &dwarf, unit });
            while let Ok(Some(entry)) = cursor.next_dfs() {
                if [DW_TAG_variable, DW_TAG_formal_parameter].contains(&entry.tag())
                    && let Some(name) = types.get_name(entry)
                {
                    let (line, type_offset) = (get_constant(entry, DW_AT_decl_line).unwrap_or(0), get_type(entry));
                    declarations.entry(name).or_default().push(Declaration { unit_index, line, type_offset });
                }
            }
        }
        Some(Self { dwarf, units, declarations })
    }
}

fn split_identifier(text: &str) -> (&str, &str) {
    text.split_at(text.find(|character: char| !character.is_alphanumeric() && character != '_').unwrap_or(text.len()))
}

fn get_constant(entry: &Entry, attribute: DwAt) -> Option<usize> {
    Some(entry.attr(attribute)?.udata_value()? as usize)
}

fn get_type(entry: &Entry) -> Option<UnitOffset> {
    if let AttributeValue::UnitRef(offset) = entry.attr_value(DW_AT_type)? { Some(offset) } else { None }
}

struct TypeReader<'a> {
    dwarf: &'a Dwarf<Reader>,
    unit: &'a Unit<Reader>,
}

impl TypeReader<'_> {
    fn get_name(&self, entry: &Entry) -> Option<&'static [u8]> {
        Some(self.dwarf.attr_string(self.unit, entry.attr_value(DW_AT_name)?).ok()?.slice())
    }

    fn list_children(&self, entry: &Entry) -> Vec<Entry> {
        let Ok(mut tree) = self.unit.entries_tree(Some(entry.offset())) else { return Vec::new() };
        let Ok(mut children) = tree.root().map(|root| root.children()) else { return Vec::new() };
        std::iter::from_fn(|| Some(children.next().ok()??.entry().clone())).collect()
    }

    /// Skips qualifiers, and the types whose tags are in `skipped_tags`.
    fn strip_type(&self, offset: UnitOffset, skipped_tags: &[DwTag]) -> Option<Entry> {
        let chain = std::iter::successors(self.unit.entry(offset).ok(), |entry| self.unit.entry(get_type(entry)?).ok());
        let is_kept = |entry: &Entry| !QUALIFIER_TAGS.contains(&entry.tag()) && !skipped_tags.contains(&entry.tag());
        chain.take(MAX_TYPE_DEPTH).find(is_kept)
    }

    /// The element type of what a `path` such as `->rows[0:n]` selects.
    fn resolve_path(&self, mut offset: UnitOffset, mut path: &str) -> Option<ElementType> {
        let mut remaining_dimensions = 0;
        while !path.is_empty() {
            let entry = self.strip_type(offset, &REFERENCE_TAGS)?;
            if path.starts_with('[') {
                let mut depth = 0;
                let is_closing_bracket = |character| {
                    depth += i32::from(character == '[') - i32::from(character == ']');
                    depth == 0
                };
                path = &path[path.find(is_closing_bracket)? + 1..];
                if remaining_dimensions == 0 {
                    (offset, remaining_dimensions) = (get_type(&entry)?, self.list_children(&entry).len().max(1));
                }
                remaining_dimensions -= 1;
            } else {
                let is_pointer = entry.tag() == DW_TAG_pointer_type;
                let parent = if is_pointer { self.strip_type(get_type(&entry)?, &[])? } else { entry };
                let name;
                (name, path) = split_identifier(path.strip_prefix('.').or(path.strip_prefix("->"))?);
                let members = self.list_children(&parent);
                offset = get_type(members.iter().find(|member| self.get_name(member) == Some(name.as_bytes()))?)?;
            }
        }
        self.read_type(self.strip_type(offset, &[DW_TAG_array_type, REFERENCE_TAGS[0], REFERENCE_TAGS[1]])?.offset(), 0)
    }

    fn read_type(&self, offset: UnitOffset, depth: usize) -> Option<ElementType> {
        let entry = self.strip_type(offset, &[]).filter(|_| depth < MAX_TYPE_DEPTH)?;
        let read_member = |member: &Entry| {
            let path = self.get_name(member).map_or(String::new(), |name| format!(".{}", name.escape_ascii()));
            let is_data =
                [DW_TAG_member, DW_TAG_inheritance].contains(&member.tag()) && !member.has_attr(DW_AT_bit_size);
            let start = get_constant(member, DW_AT_data_member_location).filter(|_| is_data)?;
            Some((start, path, self.read_type(get_type(member)?, depth + 1)?))
        };
        let (tag, byte_size) = (entry.tag(), get_constant(&entry, DW_AT_byte_size));
        let is_float = entry.attr_value(DW_AT_encoding) == Some(AttributeValue::Encoding(DW_ATE_float));
        let (size, layout) = if tag == DW_TAG_array_type {
            let element = self.read_type(get_type(&entry)?, depth + 1)?;
            let multiply_count = |size: usize, range: &Entry| size.checked_mul(get_constant(range, DW_AT_count)?);
            (
                self.list_children(&entry).iter().try_fold(element.size, multiply_count)?,
                Layout::Array(Box::new(element)),
            )
        } else if tag == DW_TAG_structure_type || tag == DW_TAG_class_type {
            (byte_size?, Layout::Struct(self.list_children(&entry).iter().filter_map(read_member).collect()))
        } else if tag == DW_TAG_union_type {
            (byte_size?, Layout::Union)
        } else if tag == DW_TAG_pointer_type || REFERENCE_TAGS.contains(&tag) {
            (WORD_SIZE, Layout::Pointer)
        } else if is_float && byte_size == Some(16) {
            let value = ElementType { size: LONG_DOUBLE_VALUE_SIZE, layout: Layout::Scalar };
            (16, Layout::Struct(vec![(0, String::new(), value)]))
        } else {
            (byte_size?, if is_float { Layout::Float } else { Layout::Scalar })
        };
        (size > 0 && size < ADDRESS_LIMIT).then_some(ElementType { size, layout })
    }
}
