//! Constructors and destructors of an NVPTX image.
//!
//! NVIDIA's linker builds no `.init_array` or `.fini_array`. The compiler leaves one symbol for each function, ending
//! in its priority, and a kernel that calls whatever list it is given.

use crate::address::WORD_SIZE;
use crate::backend::{DeviceAccess, Module};
use crate::error::Result;
use crate::image::Image;
use std::ffi::CString;

/// `array` is `init` or `fini`.
pub fn run_function_array(module: &dyn Module, image: &Image, access: &dyn DeviceAccess, array: &str) -> Result<()> {
    let make_name = |text: String| CString::new(text).expect("no NUL");
    let kernel = make_name(format!("nvptx$device${array}"));
    if module.find_function(&kernel)?.is_none() {
        return Ok(());
    }
    let mut functions = Vec::new();
    for symbol in image.find_names_with_prefix(&format!("__{array}_array_object_")) {
        let priority = symbol.rsplit('_').next().and_then(|digits| digits.parse::<u32>().ok());
        if let Some(global) = module.find_global(&make_name(symbol))? {
            functions.push((priority.unwrap_or(u32::MAX), access.read_global::<usize>(global)?));
        }
    }
    functions.sort_by_key(|&(priority, _)| priority);
    let start = access.upload_table(&functions.iter().map(|&(_, function)| function).collect::<Vec<_>>())?;
    for (bound, address) in [("start", start), ("end", start + functions.len() * WORD_SIZE)] {
        if let Some(global) = module.find_global(&make_name(format!("__{array}_array_{bound}")))? {
            access.write_bytes(global, &address.0.to_ne_bytes())?;
        }
    }
    access.run_kernel(&kernel)
}
