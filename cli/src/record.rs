//! `offramp record`.

use crate::kernels::{self, KernelList};
use crate::{launcher, text};
use anyhow::{Context, Result, bail, ensure};
use offramp_formats::{kernel::format_kernel_name, recording};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

/// Run a program, and keep one kernel launch for `offramp replay`
///
/// The recording holds the image, the arguments, the sizes, all of the device's memory before the kernel, and what
/// the kernel changed. It works on the CPU device and CUDA. The program runs to its end.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  offramp record -o step --kernel heat.c:42 --launch 100 -- ./heat
  offramp replay step --teams 64,128 --threads 128,256")]
pub struct Args {
    /// The directory to create
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    /// Count only launches of this kernel: FILE:LINE, a function, or part of a symbol
    #[arg(long, short, value_name = "NAME")]
    kernel: Option<String>,
    /// Which launch to record, from 1
    #[arg(long, short, value_name = "NUMBER", default_value = "1")]
    launch: NonZeroU64,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

pub fn run_record(args: Args) -> Result<ExitCode> {
    let output = std::path::absolute(&args.output)?;
    let shown = args.output.display();
    ensure!(output.symlink_metadata().is_err(), "{shown} exists already, and a recording is never overwritten");
    if let Some(selector) = &args.kernel {
        kernels::require_kernel(&args.program[0], selector)?;
    }
    // Whatever a crash leaves half written goes with this directory.
    let staging = tempfile::Builder::new().prefix(".offramp-record-").tempdir_in(output.parent().unwrap_or(&output));
    let staging = staging.with_context(|| format!("cannot write beside {shown}"))?;
    let (recording, names) = (staging.path().join("recording"), staging.path().join("names"));

    let mut command = launcher::make_command(&args.program)?;
    command.env(recording::DIRECTORY_VARIABLE, &recording).env(recording::NAMES_VARIABLE, &names);
    command.env(recording::KERNEL_VARIABLE, args.kernel.as_deref().unwrap_or_default());
    command.env(recording::LAUNCH_VARIABLE, args.launch.to_string());
    let status = launcher::run_and_wait(command)?;

    if !recording.join(recording::MANIFEST).exists() {
        bail!("nothing was recorded ({status}): {}", describe_launches(&args, &names));
    }
    // Making the name first claims it, and a directory may be renamed over an empty one.
    if let Err(cause) = fs::create_dir(&output).and_then(|()| fs::rename(&recording, &output)) {
        bail!("cannot create {shown}: {cause}; the recording is in {}", staging.keep().join("recording").display());
    }
    drop(staging);
    let size = fs::read_dir(&output)?.flatten().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    let launch: serde_json::Value = serde_json::from_slice(&fs::read(output.join(recording::LAUNCH))?)?;
    let kernel = format_kernel_name(launch["kernel"].as_str().unwrap_or("?"));
    text::write_text(io::stderr(), &format!("offramp: recorded {kernel} in {shown} ({})\n", text::format_bytes(size)))?;
    Ok(launcher::propagate_exit_status(status))
}

fn describe_launches(args: &Args, names_file: &Path) -> String {
    let names = fs::read_to_string(names_file).unwrap_or_default();
    let names: BTreeSet<_> = names.lines().collect();
    if names.is_empty() {
        return "the program launched no kernel on a device".into();
    }
    let parse_line = |line: &str| {
        line.split_once('\t').map_or((line.into(), None), |(symbol, location)| (symbol.into(), Some(location.into())))
    };
    let (kernels, selector) =
        (KernelList(names.into_iter().map(parse_line).collect()), args.kernel.as_deref().unwrap_or_default());
    let cause = match kernels.has_match(selector) {
        true => format!("launch {} never came, never finished, or was refused above", args.launch),
        false => format!("--kernel {selector:?} matches no launch"),
    };
    format!("{cause}. These kernels were launched:{}", kernels.format_lines())
}
