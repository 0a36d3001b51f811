//! The invariants that each parser must keep for any input.

use offramp_abi as abi;
use offramp_base::{address, source};
use offramp_image as image;
use offramp_plan as plan;
use std::hint::black_box;

fn check_image(magic: &[u8], rest: &[u8]) {
    let bytes = [magic, rest].concat();
    for image in image::Image::parse_all(&bytes).unwrap_or_default() {
        let (whole, part) = (bytes.as_ptr_range(), image.bytes.as_ptr_range());
        assert!(whole.start <= part.start && part.end <= whole.end);
        black_box((image.architecture.to_string(), image.find_names_with_prefix("__init_array_object_")));
        black_box(image.get_symbols().kernels.len());
        let Some(elf) = &image.elf else { continue };
        black_box(image.check_loadable().is_ok());
        assert!(elf.imports.iter().all(|import| import.name.len() < image.bytes.len()));
        for (name, symbol) in elf.iter_symbols() {
            assert!(symbol.contents.is_none_or(|contents| contents.len() == symbol.size));
            black_box(std::ffi::CString::new(name).map(|name| image.get_amd_parameter_bytes(&name)).ok());
        }
    }
}

/// The input is what follows the magic.
pub fn check_container(bytes: &[u8]) {
    check_image(b"\x10\xff\x10\xad", bytes);
}

/// The input is what follows the magic.
pub fn check_elf(bytes: &[u8]) {
    check_image(b"\x7fELF", bytes);
}

pub fn check_entry_table(bytes: &[u8]) {
    for entry in abi::EntryTable::from_bytes(bytes).unwrap_or_default().entries {
        assert!(entry.address.0 != 0 && entry.name.0 != 0 && entry.address.0 + entry.size < address::ADDRESS_LIMIT);
    }
}

pub fn check_source_location(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for fields in [source::SourceFields::parse_location(&text), source::SourceFields::parse_variable_name(&text)]
        .into_iter()
        .flatten()
    {
        assert!(text.contains(fields.file) && text.contains(fields.name));
    }
}

/// The input is read as a stored plan, and as the body of one, since mutation cannot find a checksum.
pub fn check_plan(bytes: &[u8]) {
    black_box(plan::decode_plan(bytes).is_ok());
    let Ok(description) = plan::add_header(bytes).and_then(|stored| plan::decode_plan(&stored)) else { return };
    assert_eq!(plan::decode_plan(&plan::encode_plan(&description).unwrap()).unwrap(), description);
    let read_integer = |load: &plan::Load| {
        if let plan::Source::Slot(index) = load.source {
            let slot = description.slots[index];
            assert!(slot == plan::Slot::Pointer || load.get_end_offset() <= slot.get_size());
        }
        Ok(load.offset.into())
    };
    for sizes in description.tasks.iter().filter_map(|task| task.sizes.as_ref()) {
        black_box(sizes.compute_grid(&mut [1; 3], &read_integer).is_ok());
        let mut layout = plan::ScratchLayout::default();
        if sizes.scratch.compute_layout(&mut layout, &read_integer).is_ok() {
            let mut stacks = layout.stacks.iter().zip(&sizes.scratch.stacks);
            assert!(stacks.all(|((offset, depth), stack)| offset + depth * stack.entry_bytes <= layout.stride));
            assert!(layout.total_bytes < address::ADDRESS_LIMIT);
        }
    }
}
