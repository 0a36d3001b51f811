//! A kernel, which is looked up in its image on its first launch.

use super::Program;
use crate::abi::*;
use crate::backend::Function;
use crate::error::Result;
use once_cell::race::OnceBox;
use std::ffi::{CStr, CString};
use std::sync::Arc;

/// How a GPU kernel uses its threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutionMode {
    /// No device runtime: `ompx_bare`, and every CPU kernel.
    Bare,
    /// One thread runs the sequential parts, from a warp of its own.
    Generic,
    /// Written as generic, and turned into SPMD by the optimiser.
    GenericSpmd,
    Spmd,
    /// One iteration for each thread, so the grid must cover the loop.
    SpmdNoLoop,
    /// AMD's cross-team reduction. Its block size is compiled in, and the host code has sized a buffer for the teams.
    XteamReduction,
}

/// Clang 23 dropped the number of reduction slots from the 48 bytes of a kernel's environment.
const LONG_ENVIRONMENT_BYTES: usize = 48;

/// Limits of 0 are unset.
#[derive(Clone, Copy, Debug)]
pub struct KernelDetails {
    pub function: Function,
    pub mode: ExecutionMode,
    pub warp_size: u32,
    pub min_threads: u32,
    pub max_threads: u32,
    /// The bytes that one team contributes to a teams reduction.
    pub reduction_size: usize,
    /// `None` from clang 23 on, where each team has a slot.
    pub reduction_slots: Option<usize>,
}

pub struct Kernel {
    pub program: Arc<Program>,
    pub name: &'static CStr,
    details: OnceBox<KernelDetails>,
}

impl Kernel {
    pub(super) fn new(program: Arc<Program>, name: &'static CStr) -> Self {
        Self { program, name, details: OnceBox::new() }
    }

    #[inline]
    pub fn get_details(&self) -> Result<&KernelDetails> {
        self.details.get_or_try_init(|| self.load_details().map(Box::new))
    }

    /// The execution mode as LLVM's info log names it.
    pub fn get_mode_name(&self) -> &'static str {
        let details = self.details.get().filter(|_| self.program.device.properties.has_device_runtime());
        match details.map_or(ExecutionMode::Generic, |details| details.mode) {
            ExecutionMode::Bare => "BARE",
            ExecutionMode::Generic => "Generic",
            ExecutionMode::GenericSpmd => "Generic-SPMD",
            ExecutionMode::Spmd => "SPMD",
            ExecutionMode::SpmdNoLoop => "SPMD-No-Loop",
            ExecutionMode::XteamReduction => "XTeam-Reductions",
        }
    }

    #[cold]
    fn load_details(&self) -> Result<KernelDetails> {
        let function = self
            .program
            .module
            .find_function(self.name)?
            .ok_or_else(|| error!("kernel {:?} not found in the image", self.name))?;
        let (environment, environment_bytes) = self.read_environment()?;
        let mode = match environment.mode {
            OMPTARGET_MODE_BARE => ExecutionMode::Bare,
            OMPTARGET_MODE_GENERIC => ExecutionMode::Generic,
            // A big-jump loop strides by the grid, so any grid gives the same result.
            OMPTARGET_MODE_SPMD | OMPTARGET_MODE_AMD_OLD_BIG_JUMP_LOOP | OMPTARGET_MODE_AMD_BIG_JUMP_LOOP => {
                ExecutionMode::Spmd
            }
            OMPTARGET_MODE_GENERIC_SPMD => ExecutionMode::GenericSpmd,
            OMPTARGET_MODE_SPMD_NO_LOOP | OMPTARGET_MODE_AMD_OLD_NO_LOOP => ExecutionMode::SpmdNoLoop,
            OMPTARGET_MODE_AMD_XTEAM_REDUCTION => ExecutionMode::XteamReduction,
            other => bail!("its execution mode {other} is not known"),
        };
        let positive = |value: i32| value.max(0) as u32;
        Ok(KernelDetails {
            function,
            mode,
            warp_size: self.program.get_warp_size(),
            min_threads: positive(environment.min_threads),
            max_threads: positive(environment.max_threads),
            reduction_size: positive(environment.reduction_data_size) as usize,
            reduction_slots: (environment_bytes >= LONG_ENVIRONMENT_BYTES)
                .then_some(positive(environment.reduction_buffer_length) as usize),
        })
    }

    /// The environment and its size in the image, with what other constants say about the kernel merged in.
    fn read_environment(&self) -> Result<(KernelEnvironment, usize)> {
        if !self.program.device.properties.has_device_runtime() {
            return Ok(Default::default());
        }
        let (mut environment, bytes) =
            self.read_constant::<KernelEnvironment>("_kernel_environment")?.unwrap_or_default();
        // Clang 16 and 17 give only this mode, and AMD's compilers give their own modes only here.
        let mode = self.read_constant::<u8>("_exec_mode")?.map_or(0, |(mode, _)| mode);
        let is_amd_mode = mode > OMPTARGET_MODE_GENERIC_SPMD;
        if bytes == 0 || is_amd_mode {
            environment.mode = mode;
        }
        if let Some((threads @ 1.., _)) = self.read_constant::<u16>("_wg_size")? {
            let threads = i32::from(threads);
            if is_amd_mode {
                (environment.min_threads, environment.max_threads) = (threads, threads);
            } else if !(1..threads).contains(&environment.max_threads) {
                environment.max_threads = threads;
            }
        }
        Ok((environment, bytes))
    }

    /// The constant whose name is the kernel's plus `suffix`, and its size. What it is too short for is zero.
    fn read_constant<T: bytemuck::AnyBitPattern>(&self, suffix: &str) -> Result<Option<(T, usize)>> {
        let name = CString::new([self.name.to_bytes(), suffix.as_bytes()].concat()).expect("no NUL");
        let Some(contents) = self.program.image.find_symbol(name.to_bytes()).and_then(|symbol| symbol.contents) else {
            // PTX has no bytes to read until the driver has compiled it.
            let global = self.program.module.find_global(&name)?;
            return global.map(|global| Ok((self.program.as_access().read_global(global)?, global.size))).transpose();
        };
        let mut bytes = contents.to_vec();
        bytes.resize(size_of::<T>(), 0);
        Ok(Some((bytemuck::pod_read_unaligned(&bytes), contents.len())))
    }
}
