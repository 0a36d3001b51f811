//! Finds the source line of the program's code that a backtrace passes through.

use super::object_file::{DwarfReader, find_object, load_dwarf, map_object_file};
use addr2line::Context;
use rustc_hash::FxHashMap;
use std::path::Path;

/// Return addresses, innermost first, padded with zeroes.
pub type Backtrace = [usize; 24];

/// Allocates only at its first call.
pub fn capture_backtrace() -> Backtrace {
    let mut frames: Backtrace = [0; _];
    // SAFETY: the buffer holds as many addresses as are requested.
    unsafe { libc::backtrace(frames.as_mut_ptr().cast(), frames.len() as i32) };
    frames
}

#[derive(Clone)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

#[derive(Default)]
pub struct SourceLines {
    /// By load bias.
    contexts: FxHashMap<usize, Option<Context<DwarfReader<'static>>>>,
}

impl SourceLines {
    /// The innermost line that is neither in this library nor in a system header. `image` is the running device image.
    pub fn find_line(&mut self, frames: &[usize], image: Option<&'static [u8]>) -> Option<SourceLine> {
        frames.iter().take_while(|&&frame| frame != 0).find_map(|&return_address| {
            let object = find_object(return_address - 1).filter(|object| !object.is_this_library)?;
            let load_context = || {
                let file = if object.is_image { image } else { map_object_file(return_address - 1) };
                Context::from_dwarf(load_dwarf(file?)?).ok()
            };
            let context = self.contexts.entry(object.load_bias).or_insert_with(load_context).as_ref()?;
            let mut inlined =
                context.find_frames((return_address - 1 - object.load_bias) as u64).skip_all_loads().ok()?;
            std::iter::from_fn(|| inlined.next().ok()?).find_map(|frame| {
                let location = frame.location?;
                let file = location.file.filter(|file| !is_system_header(file))?;
                Some(SourceLine { file: shorten_path(file), line: location.line? })
            })
        })
    }
}

fn is_system_header(file: &str) -> bool {
    ["/include/c++/", "/usr/include/", "/lib/clang/"].iter().any(|directory| file.contains(directory))
}

fn shorten_path(file: &str) -> String {
    let relative = std::env::current_dir().ok().and_then(|directory| Path::new(file).strip_prefix(directory).ok());
    relative.map_or(file.into(), |path| path.to_string_lossy().into())
}
