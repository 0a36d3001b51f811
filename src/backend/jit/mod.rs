//! Compiles LLVM bitcode images (`-fopenmp-target-jit`) with an LLVM that is installed on the machine.

mod cache;
mod compiler;
mod installation;

use crate::config;
use crate::error::Result;
use crate::image::{BitcodeInfo, Image};
use crate::os::sync::SpinMutex;
use cache::CacheEntry;
use compiler::Compiler;
use installation::Installation;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_128;

/// Changes whenever the same inputs would give another output.
const PIPELINE_VERSION: u32 = 1;

/// By the hash of their bitcode. They stay for the process lifetime, for other devices and for a reloaded library.
static COMPILED_IMAGES: SpinMutex<Vec<(u128, Arc<Image<'static>>)>> = SpinMutex::new(Vec::new());

/// The native image for `bitcode`. Call this with no lock held: it opens a library, and may take minutes.
pub fn compile_image(bitcode: &[u8], info: &BitcodeInfo) -> Result<Arc<Image<'static>>> {
    let hash = xxh3_128(bitcode);
    if let Some((_, image)) = COMPILED_IMAGES.lock().iter().find(|(key, _)| *key == hash) {
        return Ok(image.clone());
    }
    let native = load_or_compile(bitcode, hash, info)
        .map_err(|error| error.add_context(format_args!("compiling LLVM {} bitcode", info.llvm_major)))?;
    let image = Arc::new(Image::parse_all(native.leak())?.remove(0));
    COMPILED_IMAGES.lock().push((hash, image.clone()));
    Ok(image)
}

fn load_or_compile(bitcode: &[u8], hash: u128, info: &BitcodeInfo) -> Result<Vec<u8>> {
    let (installation, level) = (Installation::find(info.llvm_major)?, config::get_config().jit_optimization_level);
    // The bitcode names its own target.
    let entry = CacheEntry::new(xxh3_128(format!("{PIPELINE_VERSION} {hash} {level} {installation:?}").as_bytes()));
    if let Some(native) = entry.read() {
        return Ok(native);
    }
    // Before the entry is locked, since a thread that waits for it may hold the loader's lock.
    let compiler = Compiler::load(&installation)?;
    entry.read_or_create(|| {
        let output = compiler.compile_bitcode(bitcode, info, level)?;
        if output.starts_with(b"\x7fELF") { installation.link_object(&output) } else { Ok(output) }
    })
}
