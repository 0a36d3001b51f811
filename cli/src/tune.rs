//! `offramp tune`.

use crate::{kernels, launcher, rank, run, text};
use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use offramp_formats::tuning::{self, LogEntry, SearchResult, TuningEntry, TuningKey};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::mpsc;
use std::time::Duration;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Find faster launch sizes for a program's GPU loops, and write them to a file for `offramp run --tuning`
///
/// The program runs as usual, while its repeated launches are timed at different sizes. A clause is never overridden,
/// and a size is kept only if it wins by more than the noise. A new size can change the rounding of a floating-point
/// reduction.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  offramp tune -o heat.tuning -- ./heat 512
  offramp run --tuning heat.tuning -- ./heat 512")]
pub struct Args {
    /// The file to write; its entries for other kernels, trip counts and devices are kept
    #[arg(long, short, value_name = "FILE", default_value = "offramp.tuning")]
    output: PathBuf,
    /// Tune only this kernel: FILE:LINE, a function, or part of a symbol
    #[arg(long, short, value_name = "NAME")]
    kernel: Option<String>,
    /// Run the program up to this many times, until each kernel has had the launches that its search needs
    #[arg(long, value_name = "COUNT", default_value = "1")]
    runs: NonZeroU32,
    #[command(flatten)]
    run: run::Args,
}

#[derive(Default)]
struct SearchState {
    launch_count: usize,
    remaining_count: usize,
    result: Option<SearchResult>,
}

type Searches = BTreeMap<TuningKey, SearchState>;

fn read_searches(log: &Path) -> Searches {
    let mut searches = Searches::new();
    for LogEntry { key, remaining_count, result, .. } in tuning::read_log(log) {
        // Of several processes, the first to finish decides.
        if let state @ SearchState { result: None, .. } = searches.entry(key).or_default() {
            *state = SearchState { launch_count: state.launch_count + 1, remaining_count, result };
        }
    }
    searches
}

fn run_with_progress(command: Command, log: &Path) -> Result<ExitStatus> {
    let progress =
        ProgressBar::new(0).with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} launches timed")?);
    let (sender, receiver) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while !progress.is_hidden()
                && receiver.recv_timeout(PROGRESS_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout)
            {
                let searches = read_searches(log);
                progress.set_length(
                    searches.values().map(|state| (state.launch_count + state.remaining_count) as u64).sum(),
                );
                progress.set_position(searches.values().map(|state| state.launch_count as u64).sum());
            }
            progress.finish_and_clear();
        });
        let _stops_progress = sender;
        launcher::run_and_wait(command)
    })
}

pub fn run_tune(args: Args) -> Result<ExitCode> {
    let output = offramp_formats::profile::insert_rank(&args.output, rank::get_rank());
    let entries =
        if output.exists() { tuning::read_tuning_file(&output).map_err(anyhow::Error::msg)? } else { Vec::new() };
    if let Some(selector) = &args.kernel {
        kernels::require_kernel(args.run.get_program(), selector)?;
    }
    // Beside the output, so that a bad path costs no run.
    let directory = std::path::absolute(&output)?.with_file_name("");
    let log = tempfile::Builder::new().prefix(".offramp-tune-").tempfile_in(&directory);
    let log = log.with_context(|| format!("cannot write {}", output.display()))?;

    let (mut searches, mut status) = (Searches::new(), ExitStatus::default());
    for run_number in 1..=args.runs.get() {
        let mut command = args.run.make_command()?;
        command
            .env(tuning::LOG_VARIABLE, log.path())
            .env(tuning::KERNEL_VARIABLE, args.kernel.as_deref().unwrap_or_default());
        status = run_with_progress(command, log.path())?;
        searches = read_searches(log.path());
        let finished_count = searches.values().filter(|state| state.result.is_some()).count();
        eprintln!("offramp: run {run_number}: {finished_count} of {} searches finished", searches.len());
        if !status.success() || finished_count == searches.len() {
            break;
        }
    }
    drop(log);
    // The sizes may be the reason for the failure.
    if !status.success() {
        eprintln!("offramp: the program failed ({status}), so {} was not written", output.display());
        return Ok(launcher::propagate_exit_status(status));
    }
    ensure!(
        !searches.is_empty(),
        "nothing can be tuned: that needs a loop that runs on a GPU more than once, with a size that no clause sets"
    );
    text::write_text(io::stderr(), &format_results(&searches))?;
    write_entries(&output, &directory, entries, searches)
        .with_context(|| format!("cannot write {}", output.display()))?;
    eprintln!("To apply the sizes, run: offramp run --tuning {} -- PROGRAM", output.display());
    Ok(ExitCode::SUCCESS)
}

fn write_entries(path: &Path, directory: &Path, mut entries: Vec<TuningEntry>, searches: Searches) -> Result<()> {
    for (key, result) in searches.into_iter().filter_map(|(key, state)| Some((key, state.result?))) {
        entries.retain(|entry| entry.key != key);
        entries.extend(result.sizes.map(|sizes| TuningEntry { key, sizes }));
    }
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(directory)?;
    file.write_all(tuning::format_tuning_file(&entries).as_bytes())?;
    Ok(file.persist(path).map(drop)?)
}

fn format_results(searches: &Searches) -> String {
    let mut rows = vec![["kernel", "trip count", "before", "time", "after", "time", "result"].map(String::from).into()];
    for (key, state) in searches {
        let mut row =
            vec![text::truncate_text(&key.kernel, 60), format!("{} to {}", key.trip_count[0], key.trip_count[1])];
        if let Some(SearchResult { sizes, launched, nanoseconds }) = &state.result {
            for ([teams, threads], &time) in launched.iter().zip(nanoseconds) {
                row.extend([format!("{teams} × {threads}"), text::format_time(time)]);
            }
            let speedup = nanoseconds[0] as f64 / nanoseconds[1].max(1) as f64;
            row.push(if sizes.is_some() {
                format!("{speedup:.2}x")
            } else {
                "no size wins by more than the noise".into()
            });
        } else {
            row.extend(["-"; 4].map(String::from));
            row.push(format!("needs {} more launches (--runs)", state.remaining_count));
        }
        rows.push(row);
    }
    let has_new_sizes =
        searches.values().any(|state| state.result.as_ref().is_some_and(|result| result.sizes.is_some()));
    let warning =
        if has_new_sizes { "A new size can change the rounding of a floating-point reduction.\n" } else { "" };
    format!(
        "\n{}\nSizes are teams × threads. {warning}",
        text::format_aligned_table(&rows, |column| column == 0 || column == 6)
    )
    .trim_end()
    .to_owned()
        + "\n"
}
