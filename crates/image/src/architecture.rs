//! What an image was built for, and whether a device can run it.

use super::amd_target::AmdTarget;
use super::bitcode::BitcodeInfo;
use super::elf::Elf;
use std::fmt;

const EM_X86_64: u16 = 62;
const EM_CUDA: u16 = 190;
const EM_AMDGPU: u16 = 224;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    /// Machine code for one family of NVIDIA GPUs.
    Cubin(NvidiaTarget),
    /// Text that the driver compiles.
    Ptx(NvidiaTarget),
    Amd(AmdTarget),
    /// LLVM bitcode, which is compiled to the given architecture at first use.
    Bitcode(Box<Architecture>),
    /// Something that no back end runs.
    Unsupported(String),
}

/// A target such as `sm_90` or `sm_100f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NvidiaTarget {
    /// 90 for `sm_90`.
    pub sm: u32,
    suffix: Suffix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Suffix {
    None,
    /// `f`: this major version, from this minor version on.
    FamilySpecific,
    /// `a`: this compute capability alone.
    ArchitectureSpecific,
}

impl NvidiaTarget {
    pub fn new(sm: u32) -> Self {
        Self { sm, suffix: Suffix::None }
    }

    fn from_name(name: &str) -> Option<Self> {
        let name = name.strip_prefix("sm_")?;
        let (digits, rest) = name.split_at(name.find(|c: char| !c.is_ascii_digit()).unwrap_or(name.len()));
        let suffix = match rest.chars().next() {
            Some('a') => Suffix::ArchitectureSpecific,
            Some('f') => Suffix::FamilySpecific,
            _ => Suffix::None,
        };
        Some(Self { sm: digits.parse().ok()?, suffix })
    }

    /// A family-specific cubin is not marked, and runs wherever a plain one does.
    fn from_cubin(elf: &Elf) -> Self {
        let (sm, specific_flag) = if elf.abi_version <= 7 { (elf.flags, 0x800) } else { (elf.flags >> 8, 0x8) };
        // CUDA 13 moved the mark from the flags to a record whose attribute is 9.
        let is_specific =
            elf.flags & specific_flag != 0 || elf.iter_cuda_compatibility_records().any(|record| record == (9, 1));
        Self { sm: sm & 0xff, suffix: if is_specific { Suffix::ArchitectureSpecific } else { Suffix::None } }
    }

    fn runs_on(self, device: Self, is_ptx: bool) -> bool {
        match self.suffix {
            Suffix::ArchitectureSpecific => self.sm == device.sm,
            Suffix::None if is_ptx => self.sm <= device.sm,
            _ => self.sm <= device.sm && self.sm / 10 == device.sm / 10,
        }
    }
}

impl Architecture {
    pub(super) fn from_elf(elf: &Elf) -> Self {
        match elf.machine {
            EM_X86_64 => Self::X86_64,
            EM_CUDA => Self::Cubin(NvidiaTarget::from_cubin(elf)),
            // The metadata spells the target ID out, so no table of processor numbers has to be kept up to date.
            EM_AMDGPU => (elf.amd_metadata.as_ref())
                .and_then(|metadata| AmdTarget::from_metadata(metadata["amdhsa.target"].as_str()?))
                .map_or_else(|| Self::Unsupported("an unknown AMD GPU".into()), Self::Amd),
            machine => Self::Unsupported(format!("ELF machine {machine}")),
        }
    }

    pub(super) fn from_ptx(bytes: &[u8]) -> Option<Self> {
        let mut lines = bytes.split(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line).ok());
        NvidiaTarget::from_name(lines.find_map(|line| line.trim().strip_prefix(".target"))?.trim()).map(Self::Ptx)
    }

    pub(super) fn from_bitcode(BitcodeInfo { triple, processor, features, .. }: &BitcodeInfo) -> Self {
        let output = match NvidiaTarget::from_name(processor) {
            Some(target) if triple.starts_with("nvptx64") => Self::Ptx(target),
            _ if triple.contains("-amdhsa") && !processor.is_empty() => {
                Self::Amd(AmdTarget::from_llvm_attributes(processor, features))
            }
            _ if triple.starts_with("x86_64") => Self::X86_64,
            _ => return Self::Unsupported(format!("LLVM bitcode for {triple} and the processor {processor:?}")),
        };
        Self::Bitcode(Box::new(output))
    }

    /// Whether a device, described as the image that would suit it best, runs this one.
    pub fn is_compatible_with(&self, device: &Architecture) -> bool {
        match (self, device) {
            (Self::X86_64, Self::X86_64) => true,
            (Self::Cubin(image), Self::Cubin(device)) => image.runs_on(*device, false),
            (Self::Ptx(image), Self::Cubin(device)) => image.runs_on(*device, true),
            (Self::Amd(image), Self::Amd(device)) => image.is_compatible_with(device),
            (Self::Bitcode(output), _) => output.is_compatible_with(device),
            _ => false,
        }
    }

    /// LLVM's name for the GPU target of native code.
    pub fn get_gpu_triple(&self) -> Option<&'static std::ffi::CStr> {
        match self {
            Self::Cubin(_) | Self::Ptx(_) => Some(c"nvptx64-nvidia-cuda"),
            Self::Amd(_) => Some(c"amdgcn-amd-amdhsa"),
            _ => None,
        }
    }

    /// Higher for the better of two images that one device runs: less to compile, then newer, then more specific.
    pub(super) fn get_preference(&self) -> (u32, (u32, u32)) {
        match self {
            Self::Cubin(target) => (2, (target.sm, target.suffix as u32)),
            Self::Amd(target) => (2, target.get_specificity()),
            Self::X86_64 | Self::Unsupported(_) => (2, (0, 0)),
            Self::Ptx(target) => (1, (target.sm, target.suffix as u32)),
            Self::Bitcode(output) => (0, output.get_preference().1),
        }
    }
}

impl fmt::Display for NvidiaTarget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sm_{}{}", self.sm, ["", "f", "a"][self.suffix as usize])
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::X86_64 => f.write_str("x86_64"),
            Self::Cubin(target) => target.fmt(f),
            Self::Ptx(target) => write!(f, "PTX for {target}"),
            Self::Amd(target) => target.fmt(f),
            Self::Bitcode(output) => match &**output {
                Self::Ptx(target) => write!(f, "LLVM bitcode for {target}"),
                output => write!(f, "LLVM bitcode for {output}"),
            },
            Self::Unsupported(description) => f.write_str(description),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_ptx(target: &str) -> Architecture {
        Architecture::from_ptx(format!("// x\r\n.version 8.0\r\n.target {target}, debug\r\n").as_bytes()).unwrap()
    }

    fn make_amd(id: &str) -> Architecture {
        Architecture::Amd(AmdTarget::from_target_id(id))
    }

    #[test]
    fn nvidia_images_run_on_the_devices_that_their_suffix_allows() {
        let list_devices = |image: Architecture| {
            let devices = [75, 80, 86, 90, 100, 103, 120].into_iter();
            devices
                .filter(|&sm| image.is_compatible_with(&Architecture::Cubin(NvidiaTarget::new(sm))))
                .collect::<Vec<_>>()
        };
        assert_eq!(list_devices(Architecture::Cubin(NvidiaTarget::new(80))), [80, 86]);
        assert_eq!(list_devices(Architecture::Cubin(NvidiaTarget::new(86))), [86]);
        assert_eq!(list_devices(make_ptx("sm_90")), [90, 100, 103, 120]);
        assert_eq!(list_devices(make_ptx("sm_100f")), [100, 103]);
        assert_eq!(list_devices(make_ptx("sm_100a")), [100]);
    }

    #[test]
    fn amd_features_must_agree_where_the_image_sets_them() {
        let runs = |image| make_amd(image).is_compatible_with(&make_amd("gfx90a:sramecc+:xnack-"));
        assert!(runs("gfx90a") && runs("gfx90a:xnack-") && runs("gfx90a:sramecc+:xnack-"));
        assert!(!runs("gfx90a:xnack+") && !runs("gfx90a:sramecc-") && !runs("gfx942") && !runs("gfx9-generic"));
    }

    #[test]
    fn each_form_of_the_amd_triple_gives_the_target_id() {
        for triple in ["amdgcn-amd-amdhsa-", "amdgcn-amd-amdhsa-unknown", "amdgpu9.4-amd-amdhsa-unknown"] {
            let id = "gfx9-4-generic:xnack-";
            assert_eq!(AmdTarget::from_metadata(&format!("{triple}-{id}")), Some(AmdTarget::from_target_id(id)));
        }
    }
}
