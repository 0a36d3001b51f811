//! `offramp check`.

mod sarif;
mod summary;
mod suppressions;

use crate::{launcher, rank, run, text};
use anyhow::{Context, Result};
use offramp_formats::finding::{INCOMPLETE_JOURNAL_MODE, JOURNAL_VARIABLE, THOROUGH_VARIABLE, ThoroughScope};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use summary::Summary;
use suppressions::Suppressions;

/// Find mapping bugs in a program, with no rebuild and no GPU
///
/// Reports reads of stale data on the device and on the host, host memory that nothing mapped, sections that are too
/// short or too long, uninitialized bytes, host memory that is freed while mapped, and crashes in kernels and copies.
/// Build with -g to get names and lines.
///
/// Exits with 1 if there is a finding, with 2 if the check could not be completed, and otherwise as the program did.
/// Notes do not count.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  offramp check -- ./heat 512
  mpirun -n 4 offramp check --json check.json --suppressions known.txt -- ./heat")]
pub struct Args {
    /// Write the report as JSON too; '-' is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the report as SARIF 2.1.0 too, for a code review; '-' is standard output
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Leave out what FILE lists, one 'KIND [VARIABLE [FILE[:LINE[:COLUMN]]]]' a line, where '*' matches anything
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Check every launch and copy, however long that takes
    #[arg(long)]
    thorough: bool,
    /// As --thorough, but only for the kernels in FUNCTION, in FILE or at FILE:LINE
    #[arg(long, value_name = "KERNEL", value_delimiter = ',', conflicts_with = "thorough")]
    thorough_kernel: Vec<String>,
    /// As --thorough, but only for the variable or member NAME
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with = "thorough")]
    thorough_variable: Vec<String>,
    #[command(flatten)]
    run: run::Args,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (suppressions, mut command) = (Suppressions::read_files(&args.suppressions)?, args.run.make_command()?);
    let (json, sarif) = (args.json.map(open_output).transpose()?, args.sarif.map(open_output).transpose()?);
    let journal = tempfile::Builder::new().prefix("offramp-check-").tempfile();
    let journal = journal.context("cannot create a temporary file for the findings; set TMPDIR")?;
    let scope = ThoroughScope {
        includes_everything: args.thorough,
        kernels: args.thorough_kernel,
        variables: args.thorough_variable,
    };
    command.env(JOURNAL_VARIABLE, std::path::absolute(journal.path())?);
    command.env(THOROUGH_VARIABLE, serde_json::to_string(&scope)?);
    let status = launcher::run_and_wait(command)?;

    let path = journal.path().display().to_string();
    let entries = fs::read(journal.path()).with_context(|| format!("cannot read the findings from {path}"))?;
    let is_truncated = journal.as_file().metadata()?.permissions().mode() & 0o777 == INCOMPLETE_JOURNAL_MODE;
    drop(journal);
    let failure = is_truncated
        .then(|| format!("findings could not be written to {path}; set TMPDIR to a directory with free space"));
    let summary = Summary::new(&entries, failure, &scope, &suppressions, status);
    text::write_text(io::stderr(), &summary.to_string())?;
    if let Some(output) = json {
        text::write_text(output, &(serde_json::to_string_pretty(&summary)? + "\n"))
            .context("writing the JSON report")?;
    }
    if let Some(output) = sarif {
        text::write_text(output, &format!("{:#}\n", sarif::create_log(&summary)))
            .context("writing the SARIF report")?;
    }
    Ok(match () {
        _ if !summary.findings.is_empty() => ExitCode::FAILURE,
        _ if !summary.incomplete.is_empty() && status.success() => ExitCode::from(2),
        _ => launcher::propagate_exit_status(status),
    })
}

/// Opened before the run, so that a bad path does not waste it. Ranks get a file each.
fn open_output(path: PathBuf) -> Result<Box<dyn Write>> {
    if path.as_os_str() == "-" {
        return Ok(Box::new(io::stdout()));
    }
    let path = offramp_formats::profile::insert_rank(&path, rank::get_rank());
    Ok(Box::new(File::create(&path).with_context(|| format!("cannot write {}", path.display()))?))
}
