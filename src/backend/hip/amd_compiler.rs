//! Images from AMD's compilers (amdclang, amdflang and AOMP), as far as their source describes them.

use crate::abi::*;
use crate::error::Result;
use crate::image::{Architecture, Image};

/// Refuses an image that needs something of AMD's own runtime that is not provided here.
pub fn check_image(image: &Image) -> Result<()> {
    let Some(elf) = image.elf.as_ref().filter(|_| matches!(image.architecture, Architecture::Amd(_))) else {
        return Ok(());
    };
    if elf.find_symbol(b"__needs_host_services").is_some() {
        bail!(
            Unsupported: "it makes hostexec requests, as printf from AMD's older compilers does, which are unsupported; \
             build with a compiler that uses RPC, or remove the calls"
        );
    }
    for (name, symbol) in elf.iter_symbols() {
        let (Some(kernel), Some(&[mode])) = (name.strip_suffix(b"_exec_mode"), symbol.contents) else { continue };
        let has_block_size = || elf.find_symbol(&[kernel, b"_wg_size"].concat()).is_some();
        let problem = match mode {
            OMPTARGET_MODE_AMD_XTEAM_REDUCTION if !has_block_size() => "is an Xteam reduction without a block size",
            ..=OMPTARGET_MODE_AMD_XTEAM_REDUCTION => continue,
            _ => "is not known",
        };
        let kernel = String::from_utf8_lossy(kernel);
        bail!(Unsupported: "the execution mode {mode} of the kernel {kernel} {problem}");
    }
    Ok(())
}
