//! `offramp profile`, and `offramp report` for the profiles that it keeps.

mod page;
mod read;
mod summary;
mod symbols;
mod table;
mod timeline;
mod waste;

use crate::{launcher, rank, run, text};
use anyhow::{Context, Result, ensure};
use offramp_formats::profile as format;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use summary::Summary;

/// Run a program, and show where its time goes and what is wasted
///
/// The report goes to standard error when the program ends, however it ends. No rebuild is needed, though -g adds
/// file and variable names. Every process that the program starts is included.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  offramp profile --html heat.html -- ./heat
  offramp profile -- mpirun -n 4 ./heat                                   # one machine
  srun offramp profile --output runs/1 -- ./heat; offramp report runs/1   # several")]
pub struct Args {
    /// Keep each process's profile in this directory, for `offramp report`
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    run: run::Args,
}

/// Merge the profiles in a directory into one table and one timeline
#[derive(clap::Args)]
pub struct ReportArgs {
    /// A directory that `offramp profile --output` filled
    directory: PathBuf,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Args)]
struct Outputs {
    /// Write a self-contained page with the time split, the timeline, device memory and the source
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a timeline as Chrome trace JSON, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write the whole report as JSON too
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Show every row, and the findings below the threshold
    #[arg(long)]
    all: bool,
}

/// Opened before the program runs, so that a bad path costs no run.
struct OutputFiles {
    html: Option<File>,
    trace: Option<File>,
    json: Option<File>,
    shows_all: bool,
}

impl Outputs {
    fn create_files(&self, rank: Option<u32>) -> Result<OutputFiles> {
        let create = |path: &Option<PathBuf>| {
            let path = path.as_ref().map(|path| format::insert_rank(path, rank));
            path.map(|path| File::create(&path).with_context(|| format!("cannot write {}", path.display()))).transpose()
        };
        Ok(OutputFiles {
            html: create(&self.html)?,
            trace: create(&self.trace)?,
            json: create(&self.json)?,
            shows_all: self.all,
        })
    }
}

impl OutputFiles {
    fn write_reports(self, profiles: &[read::Profile], stream: impl Write) -> Result<()> {
        let summary = Summary::new(profiles, self.shows_all);
        text::write_text(stream, &table::render_report(&summary, self.shows_all))?;
        if let Some(file) = self.json {
            text::write_text(file, &(serde_json::to_string_pretty(&summary)? + "\n"))
                .context("writing the JSON report")?;
        }
        if let Some(file) = self.html {
            text::write_text(file, &page::render_page(&summary, profiles)?).context("writing the page")?;
        }
        self.trace.map_or(Ok(()), |file| timeline::merge_traces(profiles, file).context("writing the trace"))
    }
}

pub fn run_profile(args: Args) -> Result<ExitCode> {
    let (rank, mut command) = (rank::get_rank(), args.run.make_command()?);
    let files = args.outputs.create_files(rank)?;
    let (mut temporary, timeline_path) = (None, args.outputs.trace.as_deref().or(args.outputs.html.as_deref()));
    let directory = match &args.output {
        Some(directory) => {
            prepare_directory(directory, rank).with_context(|| format!("--output {}", directory.display()))?
        }
        None => temporary.insert(create_temporary_directory(timeline_path)?).path().into(),
    };
    command.env(format::DIRECTORY_VARIABLE, &directory).env_remove(format::TRACE_VARIABLE);
    if timeline_path.is_some() {
        command.env(format::TRACE_VARIABLE, "1");
    }
    let start = Instant::now();
    let status = launcher::run_and_wait(command)?;
    let elapsed = start.elapsed();

    // Ranks that share a directory leave the table to `offramp report`.
    let shared_directory = args.output.as_ref().filter(|_| rank.is_some());
    let stream: Box<dyn Write> = if shared_directory.is_some() { Box::new(io::sink()) } else { Box::new(io::stderr()) };
    let reported = read::read_directory(&directory, rank).and_then(|mut profiles| {
        if let [profile] = &mut profiles[..] {
            profile.extend_elapsed_time(elapsed)?;
        }
        files.write_reports(&profiles, stream)
    });
    if let (Some(directory), Some(0)) = (shared_directory, rank) {
        eprintln!("offramp: for the profile of all ranks, run: offramp report {}", directory.display());
    }
    drop(temporary);
    match reported {
        Err(error) if status.success() => return Err(error),
        Err(error) => crate::report_error(&error),
        Ok(()) => {}
    }
    Ok(launcher::propagate_exit_status(status))
}

fn prepare_directory(directory: &Path, rank: Option<u32>) -> Result<PathBuf> {
    fs::create_dir_all(directory)?;
    tempfile::tempfile_in(directory)?;
    let is_unused = read::list_profiles(directory, rank)?.is_empty();
    ensure!(is_unused, "it holds the profile of an earlier run; remove it or name another");
    Ok(directory.canonicalize()?)
}

/// Traces grow with the run, so they are kept beside `destination`, and not in a `/tmp` that may be memory.
fn create_temporary_directory(destination: Option<&Path>) -> Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("offramp-profile-");
    let destination =
        destination.and_then(|path| std::path::absolute(path).ok()).filter(|path| !path.starts_with("/dev"));
    let beside = destination.and_then(|path| builder.tempdir_in(path.parent()?).ok());
    beside
        .map_or_else(|| builder.tempdir(), Ok)
        .context("cannot make a temporary directory; set TMPDIR or use --output")
}

pub fn run_report(args: ReportArgs) -> Result<ExitCode> {
    let profiles = read::read_directory(&args.directory, None)?;
    ensure!(!profiles.is_empty(), "{} holds no profiles", args.directory.display());
    let mut traces = profiles.iter().map(read::Profile::get_trace_path);
    if let Some(missing) = traces.find(|trace| args.outputs.trace.is_some() && !trace.exists()) {
        anyhow::bail!("{} is missing: a timeline needs --trace when profiling too", missing.display());
    }
    args.outputs.create_files(None)?.write_reports(&profiles, io::stdout())?;
    Ok(ExitCode::SUCCESS)
}
