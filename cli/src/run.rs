//! `offramp run`.

use crate::info;
use crate::kernels::KernelList;
use crate::launcher::{self, SpawnError};
use anyhow::{Context, Result};
use offramp_formats::tuning;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

/// Open MPI, MPICH, Cray MPICH, MVAPICH and Slurm, which comes last since the others may run inside one of its steps.
const LOCAL_RANK_VARIABLES: [&str; 5] =
    ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PMI_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"];

/// Run a program on offramp, whichever libomptarget it was linked with
///
/// The program replaces this command, and so keeps its streams, signals and exit status. Its child processes run
/// on offramp too.
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:\n  offramp run -- ./heat 512\n  mpirun -n 4 offramp run --device-per-rank -- ./heat")]
pub struct Args {
    /// Choose the default device by this process's MPI or Slurm rank on its machine
    #[arg(long)]
    device_per_rank: bool,
    /// Let a blocking construct on a GPU return once it is enqueued; docs/async.md says which programs may use this
    #[arg(long = "async")]
    is_async: bool,
    /// Apply the launch sizes that `offramp tune` wrote to FILE
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

impl Args {
    pub fn get_program(&self) -> &OsStr {
        &self.program[0]
    }

    pub fn make_command(&self) -> Result<Command> {
        let mut command = launcher::make_command(&self.program)?;
        if let Some(path) = &self.tuning {
            let entries = tuning::read_tuning_file(path).map_err(anyhow::Error::msg)?;
            let kernels = KernelList::from_program(self.get_program());
            for entry in entries
                .iter()
                .filter(|entry| kernels.as_ref().is_some_and(|kernels| !kernels.has_match(&entry.key.kernel)))
            {
                eprintln!(
                    "offramp: warning: {:?} in {} matches no kernel; run `offramp tune` again",
                    entry.key.kernel,
                    path.display()
                );
            }
            command.env(tuning::FILE_VARIABLE, std::path::absolute(path)?);
        }
        if self.is_async {
            command.env("OFFRAMP_ASYNC", "1");
        }
        if self.device_per_rank {
            let rank = get_local_rank().context("--device-per-rank")?;
            let devices = info::list_shared_devices(&self.program[0]).context("--device-per-rank")?;
            if !devices.is_empty() {
                command.env("OMP_DEFAULT_DEVICE", devices[rank % devices.len()].to_string());
            }
        }
        Ok(command)
    }
}

fn get_local_rank() -> Result<usize> {
    let set = LOCAL_RANK_VARIABLES.iter().find_map(|name| Some((name, env::var(name).ok()?)));
    let (name, value) = set.with_context(|| {
        format!("none of {} is set; put mpirun or srun in front of offramp", LOCAL_RANK_VARIABLES.join(", "))
    })?;
    value.trim().parse().ok().with_context(|| format!("{name}={value:?} is not valid: expected a rank"))
}

pub fn run_program(args: Args) -> Result<ExitCode> {
    let mut command = args.make_command()?;
    let cause = command.exec();
    Err(SpawnError::new(&command, cause).into())
}
