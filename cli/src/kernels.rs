//! Checks a kernel's name against a program, before the program runs.

use crate::info;
use anyhow::{Result, ensure};
use offramp_formats::kernel::{format_kernel_name, matches_kernel};
use std::ffi::OsStr;

const MAX_LISTED_KERNELS: usize = 20;

/// Each is a symbol, and `file:line` if that is known.
pub struct KernelList(pub Vec<(String, Option<String>)>);

impl KernelList {
    /// `None` if the kernels cannot be known in advance, as for a script, a launcher, or a program that loads plugins.
    pub fn from_program(program: &OsStr) -> Option<Self> {
        let mut command = info::make_info_command(Some(program)).ok()?;
        // Only the files matter, and a driver starts faster without devices.
        command.envs(["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"].map(|name| (name, "-1")));
        let report =
            info::run_info_command(command).ok().filter(|report| !report.loads_code && !report.binaries.is_empty())?;
        let binaries = report.binaries.iter();
        Some(Self(
            binaries
                .flat_map(|binary| {
                    binary.kernels.iter().map(|symbol| (symbol.clone(), binary.kernel_locations.get(symbol).cloned()))
                })
                .collect(),
        ))
    }

    pub fn has_match(&self, selector: &str) -> bool {
        self.0.iter().any(|(symbol, location)| {
            matches_kernel(
                selector,
                symbol,
                location.as_deref().and_then(|location| Some(location.rsplit_once(':')?.0)),
            )
        })
    }

    /// One kernel a line, each line preceded by its line break.
    pub fn format_lines(&self) -> String {
        let format_kernel = |(symbol, location): &(String, Option<String>)| {
            format!(
                "\n  {}{}",
                format_kernel_name(symbol),
                location.as_ref().map(|location| format!(" at {location}")).unwrap_or_default()
            )
        };
        let omitted =
            (self.0.len() > MAX_LISTED_KERNELS).then(|| format!("\n  and {} more", self.0.len() - MAX_LISTED_KERNELS));
        self.0.iter().take(MAX_LISTED_KERNELS).map(format_kernel).chain(omitted).collect()
    }
}

pub fn require_kernel(program: &OsStr, selector: &str) -> Result<()> {
    let Some(kernels) = KernelList::from_program(program) else { return Ok(()) };
    ensure!(
        kernels.has_match(selector),
        "--kernel {selector:?} matches no kernel of {}, which has:{}",
        program.display(),
        kernels.format_lines()
    );
    Ok(())
}
