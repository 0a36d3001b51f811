//! Everything that differs between compilers. No version number is tested anywhere else.

use offramp_base::error::Result;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Where a kernel takes its launch environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnvironmentSlot {
    None,
    /// An extra first parameter that the argument arrays do not list.
    First,
    /// The last argument of the arrays is a placeholder for it.
    Last,
}

/// How to call a kernel.
#[derive(Clone, Copy, Debug)]
pub struct CallingConvention {
    pub environment: EnvironmentSlot,
    /// A CPU kernel takes one array of pointers to its arguments, and not the arguments themselves.
    pub takes_pointer_array: bool,
}

impl CallingConvention {
    /// For constructors and destructors.
    pub const NO_ENVIRONMENT: Self = Self { environment: EnvironmentSlot::None, takes_pointer_array: false };
}

/// What is known of the compiler that built one executable or shared library.
#[derive(Debug)]
pub struct CompilerAbi {
    /// Clang 18 passes a launch environment under the `KernelArgs` version with which 16 and 17 pass none.
    version_2_has_environment: bool,
    has_byte_section_offsets: AtomicBool,
}

impl CompilerAbi {
    /// `clang_major` is from the image's `.comment` section, where it has one.
    pub fn new(short_entries: bool, in_container: bool, clang_major: Option<u32>) -> Self {
        Self {
            version_2_has_environment: short_entries && !in_container,
            has_byte_section_offsets: AtomicBool::new(clang_major.is_some_and(|major| major >= 23)),
        }
    }

    /// Whether `KernelArgs` of this version has the fields after the trip count.
    #[inline]
    pub fn has_full_kernel_args(version: u32) -> Result<bool> {
        match version {
            1..=5 => Ok(version > 1),
            _ => bail!("KernelArgs version {version} is not known: versions 1 to 5 are (clang 23 and earlier)"),
        }
    }

    #[inline]
    pub fn get_calling_convention(&self, version: u32) -> CallingConvention {
        if version >= 5 && !self.has_byte_section_offsets() {
            self.has_byte_section_offsets.store(true, Relaxed);
        }
        let environment = match version {
            2 if self.version_2_has_environment => EnvironmentSlot::First,
            ..=2 => EnvironmentSlot::None,
            3 => EnvironmentSlot::First,
            4.. => EnvironmentSlot::Last,
        };
        CallingConvention { environment, takes_pointer_array: version >= 5 }
    }

    /// Whether this clang passes a kernel-language launch a pointer to each argument, and not one packed block.
    pub fn passes_argument_pointers(clang_major: u32) -> bool {
        clang_major >= 23
    }

    /// Whether the offsets of a strided section are in bytes (clang 23) and not in elements.
    pub fn has_byte_section_offsets(&self) -> bool {
        self.has_byte_section_offsets.load(Relaxed)
    }
}
