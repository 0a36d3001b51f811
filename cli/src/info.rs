//! `offramp info`.

mod render;
use offramp_formats::inspect as report;

use crate::{launcher, text};
use anyhow::{Context, Result, anyhow, ensure};
use report::{Answer, Report};
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, io};

/// List this machine's devices, or a program's device code and where it would run
///
/// The program is read, not run. Device code in the shared libraries that it is linked with is listed too.
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// An executable or a shared library
    program: Option<PathBuf>,
}

pub fn run_info(args: Args) -> Result<ExitCode> {
    let program = args.program.as_deref().map(find_program).transpose()?;
    let files = program.as_deref().map(list_with_libraries).transpose()?.unwrap_or_default();
    let report = inspect_files(&files)?;
    let output = match &program {
        _ if args.json => serde_json::to_string_pretty(&report)? + "\n",
        Some(program) => render::render_program(program, &report),
        None => render::render_machine(&report),
    };
    text::write_text(io::stdout(), &output)?;
    Ok(ExitCode::SUCCESS)
}

pub fn make_info_command(program: Option<&OsStr>) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["info", "--json", "--"]).args(program);
    Ok(command)
}

pub fn run_info_command(mut command: Command) -> Result<Report> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// The device numbers to assign to ranks round-robin: the program's GPUs, or failing those its CPU devices.
pub fn list_shared_devices(program: &OsStr) -> Result<Vec<usize>> {
    // In another process, since this one is about to become the program and must not have opened a driver.
    let inspect = |program| run_info_command(make_info_command(program)?);
    if let Some(report) = inspect(Some(program)).ok().filter(|report| !report.binaries.is_empty()) {
        let has_gpu = report.numbered_devices.iter().any(|device| device.back_end != "CPU");
        let shared = report.numbered_devices.iter().filter(|device| !has_gpu || device.back_end != "CPU");
        return Ok(shared.map(|device| device.number).collect());
    }
    // A script or an interpreter hides the real program, which is presumably built for this machine's GPUs.
    let mut back_ends = inspect(None)?.back_ends.into_iter().filter(|back_end| !back_end.devices.is_empty());
    Ok(back_ends.next_back().map_or_else(Vec::new, |back_end| (0..back_end.devices.len()).collect()))
}

/// A file in this directory, or else a command on the `PATH`.
fn find_program(program: &Path) -> Result<PathBuf> {
    let Err(cause) = program.metadata() else { return Ok(program.into()) };
    let path = env::var_os("PATH").filter(|_| program.components().count() == 1).unwrap_or_default();
    let found = env::split_paths(&path).map(|directory| directory.join(program)).find(|path| path.is_file());
    found.with_context(|| format!("{}: {cause}", program.display()))
}

/// The program's libraries, in the order in which they start, and then the program.
fn list_with_libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![program.to_owned()];
    if !program.is_file() {
        return Ok(files);
    }
    let mut ldd = launcher::make_command(&["ldd".into(), std::path::absolute(program)?.into()])?;
    // It fails for a static or a broken file, which the library then reports.
    let listing = ldd.stderr(Stdio::null()).output().context("cannot run ldd")?.stdout;
    for line in String::from_utf8_lossy(&listing).lines() {
        let (name, found) = line.trim().split_once(" => ").unwrap_or(("", line.trim()));
        match found.rsplit_once(" (0x") {
            Some((path, _)) if Path::new(path).is_file() => files.push(path.into()),
            None if found == "not found" => eprintln!("offramp: warning: the program needs {name}, which is not found"),
            _ => {}
        }
    }
    files.reverse();
    Ok(files)
}

fn inspect_files(files: &[PathBuf]) -> Result<Report> {
    type Inspect = unsafe extern "C" fn(*const *const c_char, usize) -> *const c_char;
    let c_string = |path: &PathBuf| CString::new(path.as_os_str().as_bytes());
    let library = launcher::find_library()?;
    let files = files.iter().map(c_string).collect::<Result<Vec<_>, _>>()?;
    let pointers: Vec<_> = files.iter().map(|file| file.as_ptr()).collect();
    // SAFETY: the library runs nothing when it is loaded and is never unloaded. `Inspect` is the entry point's type,
    // which takes and returns C strings.
    let answer = unsafe {
        let handle = libloading::Library::new(library.as_os_str()).context("cannot load the library")?;
        let inspect = handle.get::<Inspect>(c"__offramp_inspect");
        let inspect = inspect.with_context(|| format!("{} is not offramp's library", library.display()))?;
        CStr::from_ptr(inspect(pointers.as_ptr(), pointers.len()))
    };
    let answer: Answer = serde_json::from_slice(answer.to_bytes())
        .with_context(|| format!("{} is from another version of offramp", library.display()))?;
    answer.map_err(|cause| anyhow!(cause))
}
