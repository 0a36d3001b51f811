//! Translates the addresses of calls into functions and source lines.

use super::format::CodeAddress;
use addr2line::Loader;
use offramp_formats::kernel::demangle_function;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

#[derive(Clone, PartialEq, Eq)]
pub struct Frame {
    pub function: Option<String>,
    /// The file and line, if there is debug information.
    pub source: Option<(String, u32)>,
    /// `program+0xoffset`.
    address: String,
}

impl Frame {
    pub fn format_call_site(&self) -> String {
        let describe = |(file, line): &(String, u32)| format!("{}:{line}", get_file_name(file));
        let location = self.source.as_ref().map_or_else(|| self.address.clone(), describe);
        self.function.as_ref().map_or_else(|| location.clone(), |function| format!("{function} at {location}"))
    }
}

fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[derive(Default)]
pub struct Symbolizer {
    /// `None` for a file that is missing or was rebuilt.
    loaders: BTreeMap<(String, i64), Option<Loader>>,
    frames: BTreeMap<CodeAddress, Vec<Frame>>,
}

impl Symbolizer {
    /// The function that contains `call`, then those into which it was inlined.
    pub fn find_frames(&mut self, call: &CodeAddress) -> &[Frame] {
        self.frames.entry(call.clone()).or_insert_with(|| {
            let is_unchanged =
                || std::fs::metadata(&call.path).is_ok_and(|file| file.is_file() && file.mtime() == call.modified);
            let open = || is_unchanged().then(|| Loader::new(&call.path).ok()).flatten();
            let loader = self.loaders.entry((call.path.clone(), call.modified)).or_insert_with(open).as_ref();
            let address = format!("{}+{:#x}", get_file_name(&call.path), call.offset);
            let (mut inlined, mut frames) =
                (loader.and_then(|loader| loader.find_frames(call.offset).ok()), Vec::new());
            while let Some(frame) = inlined.as_mut().and_then(|inlined| inlined.next().ok()?) {
                let function = frame.function.and_then(|name| Some(demangle_function(&name.raw_name().ok()?)));
                let source = frame.location.and_then(|location| Some((location.file?.into(), location.line?)));
                frames.push(Frame { function, source, address: address.clone() });
            }
            if frames.is_empty() {
                frames.push(Frame { function: None, source: None, address });
            }
            if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_none()) {
                outermost.function = loader.and_then(|loader| loader.find_symbol(call.offset)).map(demangle_function);
            }
            frames
        })
    }
}
