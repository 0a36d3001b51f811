//! Device images: containers, ELF files and architectures, as pure functions of bytes.

#[macro_use]
extern crate offramp_base;

mod amd_target;
mod architecture;
mod bitcode;
mod container;
mod elf;
mod loadable;
mod ptx;
mod symbol_reader;
mod symbols;

pub use amd_target::AmdTarget;
pub use architecture::{Architecture, NvidiaTarget};
pub use bitcode::BitcodeInfo;
pub use elf::{Elf, Import, Symbol, SymbolKind, find_static_function};
pub use symbols::{ImageSymbols, MAX_PARAMETER_BYTES, Parameter, Variable};

use offramp_base::error::Result;
use std::ffi::CStr;
use std::sync::OnceLock;

/// The device code for one architecture.
pub struct Image<'a> {
    /// Without any container.
    pub bytes: &'a [u8],
    pub architecture: Architecture,
    /// `None` for PTX, for bitcode and for what no device runs.
    pub elf: Option<Elf<'a>>,
    pub bitcode: Option<BitcodeInfo>,
    pub in_container: bool,
    symbols: OnceLock<ImageSymbols>,
}

/// The index of the image that suits `device` best, or the first of several that suit it equally.
pub fn select_image<'a>(images: impl Iterator<Item = &'a Image<'a>>, device: &Architecture) -> Option<usize> {
    let compatible = images.enumerate().filter(|(_, image)| image.architecture.is_compatible_with(device));
    compatible.min_by_key(|(_, image)| std::cmp::Reverse(image.architecture.get_preference())).map(|(index, _)| index)
}

impl<'a> Image<'a> {
    /// The images in what a program registers as one: a bare image, or a container of any number.
    pub fn parse_all(bytes: &'a [u8]) -> Result<Vec<Image<'a>>> {
        match container::extract_images(bytes)? {
            Some(images) => images.into_iter().map(|bytes| Image::parse_single(bytes, true)).collect(),
            None => Ok(vec![Image::parse_single(bytes, false)?]),
        }
    }

    fn parse_single(bytes: &'a [u8], in_container: bool) -> Result<Self> {
        let elf = bytes.starts_with(b"\x7fELF").then(|| Elf::from_bytes(bytes)).transpose()?;
        let bitcode = bytes.starts_with(bitcode::MAGIC).then(|| BitcodeInfo::from_bytes(bytes)).transpose()?;
        let architecture = match (&elf, &bitcode, bytes.get(..4)) {
            (Some(elf), ..) => Architecture::from_elf(elf),
            (_, Some(bitcode), _) => Architecture::from_bitcode(bitcode),
            (.., Some(b"\x03\x02\x23\x07")) => Architecture::Unsupported("SPIR-V".into()),
            (.., Some(b"\x50\xed\x55\xba")) => Architecture::Unsupported("a CUDA fat binary".into()),
            _ => Architecture::from_ptx(bytes).ok_or_else(|| {
                let start = &bytes[..bytes.len().min(4)];
                error!(
                    "the image is not ELF, PTX or an offload container ({} bytes, starting {start:02x?})",
                    bytes.len()
                )
            })?,
        };
        Ok(Image { bytes, architecture, elf, bitcode, in_container, symbols: OnceLock::new() })
    }

    /// The major version of the compiler, where the image records it.
    pub fn get_clang_major(&self) -> Option<u32> {
        self.bitcode.as_ref().map(|bitcode| bitcode.llvm_major).or_else(|| self.elf.as_ref()?.clang_major)
    }

    /// Call this before a CPU image goes to the dynamic loader.
    pub fn check_loadable(&self) -> Result<()> {
        loadable::check_shared_object(self.bytes)
    }

    /// A checked copy of a CPU image whose `.init_array` the dynamic loader will not run, and that array's addresses.
    pub fn copy_without_constructors(&self) -> Result<(Vec<u8>, std::ops::Range<usize>)> {
        self.check_loadable()?;
        loadable::copy_without_constructors(self.bytes)
    }

    /// Read on first use, since OpenMP regions ask only on AMD GPUs.
    pub fn get_symbols(&self) -> &ImageSymbols {
        self.symbols.get_or_init(|| ImageSymbols::from_image(self))
    }

    /// The bytes of an AMD kernel's explicit parameters; `None` if there is no such kernel.
    pub fn get_amd_parameter_bytes(&self, kernel: &CStr) -> Option<usize> {
        let kernels = matches!(self.architecture, Architecture::Amd(_)).then(|| &self.get_symbols().kernels)?;
        Some(kernels.get(kernel)?.as_ref()?.last().map_or(0, |last| last.get_end_offset()))
    }

    pub fn find_symbol(&self, name: &[u8]) -> Option<&Symbol<'a>> {
        self.elf.as_ref()?.find_symbol(name)
    }

    /// The symbols, or in PTX the words, that begin with `prefix`: once each, in the order of their definitions.
    pub fn find_names_with_prefix(&self, prefix: &str) -> Vec<String> {
        let mut names: Vec<(usize, &[u8])> = match &self.elf {
            Some(elf) => elf.iter_symbols().map(|(name, symbol)| (symbol.value, name)).collect(),
            None => {
                self.bytes.split(|byte| !byte.is_ascii_alphanumeric() && !b"_$".contains(byte)).enumerate().collect()
            }
        };
        let mut seen = rustc_hash::FxHashSet::default();
        names.retain(|(_, name)| name.starts_with(prefix.as_bytes()) && seen.insert(*name));
        names.sort_unstable();
        names.into_iter().map(|(_, name)| String::from_utf8_lossy(name).into_owned()).collect()
    }
}
