//! `offramp replay`.

mod library;

use crate::{launcher, text};
use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use library::{Outcome, Replay};
use offramp_formats::kernel::format_kernel_name;
use offramp_formats::statistics::is_faster;
use serde_json::{Value, json};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs, io};

/// Set for the second process, which has the library.
const REPLAYING: &str = "OFFRAMP_REPLAYING";

fn make_positive_parser() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}

/// Run a recorded launch without its program, check its result and time it
///
/// Each combination of --teams and --threads is run, each time from the recorded memory. Exits with 1 if a result
/// differs from the recorded one, and with 2 if a combination could not run. A recording holds code: replay only what
/// you would run.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  offramp replay step
  offramp replay step --teams 64,128,256 --threads 128,256 --repeat 20")]
pub struct Args {
    /// A directory that `offramp record` made
    recording: PathBuf,
    /// Numbers of teams (blocks) to try in place of the recorded one
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = make_positive_parser())]
    teams: Vec<u32>,
    /// Numbers of threads in a team to try in place of the recorded one
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = make_positive_parser())]
    threads: Vec<u32>,
    /// Runs of each combination
    #[arg(long, short, value_name = "COUNT", default_value = "5", value_parser = make_positive_parser())]
    repeat: u32,
    /// Keep the memory that each combination leaves in this directory
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Do not fail on a different result, as a floating-point reduction may give
    #[arg(long)]
    allow_differences: bool,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
}

/// One combination. Sizes of 0 are the recorded ones.
struct Trial {
    teams: u32,
    threads: u32,
    output: Option<PathBuf>,
    /// The run that differed most, and every run's time in ascending order.
    result: Result<(Outcome, Vec<u64>)>,
}

pub fn run_replay(args: Args) -> Result<ExitCode> {
    if env::var_os(REPLAYING).is_some() {
        return run_trials(&args);
    }
    // A CPU image is linked to the library by any of its sonames, as a program is.
    let words: Vec<_> = [env::current_exe()?.into()].into_iter().chain(env::args_os().skip(1)).collect();
    let mut command = launcher::make_command(&words)?;
    command.env(REPLAYING, "1");
    let status = launcher::run_and_wait(command)?;
    let crashed = matches!(status.signal(), Some(libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE));
    ensure!(!crashed, "the kernel crashed ({status}); it may use host memory, or not suit these sizes");
    Ok(launcher::propagate_exit_status(status))
}

fn run_trials(args: &Args) -> Result<ExitCode> {
    let replay = Replay::open(&args.recording)?;
    if let Some(directory) = &args.output {
        fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    }
    let [teams, threads] = [&args.teams, &args.threads].map(|list| if list.is_empty() { &[0][..] } else { list });
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} runs, {eta} left")?;
    let progress = ProgressBar::new((teams.len() * threads.len()) as u64 * u64::from(args.repeat)).with_style(style);
    let combinations = teams.iter().flat_map(|&teams| threads.iter().map(move |&threads| (teams, threads)));
    let mut trials: Vec<_> = combinations.map(|sizes| Trial::new(&replay, args, sizes)).collect();
    progress.inc(trials.len() as u64);
    // Interleaved, so that a drift in the machine's speed favors no combination.
    for _ in 1..args.repeat {
        trials.iter_mut().for_each(|trial| trial.repeat_run(&replay));
        progress.inc(trials.len() as u64);
    }
    progress.finish_and_clear();

    let report = match args.json {
        true => {
            format!("{:#}\n", json!({"version": 1, "trials": trials.iter().map(Trial::to_json).collect::<Vec<_>>()}))
        }
        false => format_trials(&trials),
    };
    text::write_text(io::stdout(), &report)?;
    let status = |trial: &Trial| match &trial.result {
        Ok((outcome, _)) => u8::from(outcome.differing_bytes > 0 && !args.allow_differences),
        Err(_) => 2,
    };
    Ok(trials.iter().map(status).max().unwrap_or(0).into())
}

fn format_requested(size: u32) -> String {
    if size == 0 { "recorded".into() } else { size.to_string() }
}

impl Trial {
    fn new(replay: &Replay, args: &Args, (teams, threads): (u32, u32)) -> Self {
        let name = format!("teams-{}-threads-{}.bin", format_requested(teams), format_requested(threads));
        let output = args.output.as_ref().map(|directory| directory.join(name));
        let result =
            replay.run_kernel(teams, threads, output.as_deref()).map(|outcome| (vec![outcome.nanoseconds], outcome));
        Self { teams, threads, output, result: result.map(|(times, outcome)| (outcome, times)) }
    }

    fn repeat_run(&mut self, replay: &Replay) {
        let Ok((worst, times)) = &mut self.result else { return };
        match replay.run_kernel(self.teams, self.threads, None) {
            Ok(outcome) => {
                times.insert(times.partition_point(|&time| time < outcome.nanoseconds), outcome.nanoseconds);
                if outcome.differing_bytes > worst.differing_bytes {
                    *worst = outcome;
                }
            }
            Err(error) => self.result = Err(error),
        }
    }

    fn to_json(&self) -> Value {
        let [teams, threads] = [self.teams, self.threads].map(|size| Some(size).filter(|&size| size > 0));
        match &self.result {
            Err(error) => json!({"teams": teams, "threads": threads, "error": error.to_string()}),
            Ok((outcome, times)) => json!({
                "teams": teams,
                "threads": threads,
                "kernel": outcome.kernel,
                "grid": outcome.grid,
                "block": outcome.block,
                "nanoseconds": times,
                "device_allocation": format!("{:#x}", outcome.allocation),
                "output": self.output.as_ref().map(|path| path.to_string_lossy()),
                "differing_bytes": outcome.differing_bytes,
                "first_difference": outcome.first_difference.as_ref().map(|(name, at)| json!({"region": name, "offset": at})),
            }),
        }
    }

    fn make_row(&self, is_fastest: bool) -> Vec<String> {
        let (outcome, times) = match &self.result {
            Ok(result) => result,
            Err(error) => {
                return vec![
                    format_requested(self.teams),
                    format_requested(self.threads),
                    error.to_string(),
                    "-".into(),
                    "-".into(),
                ];
            }
        };
        let format_sizes = |sizes: [u32; 3], requested: u32| match requested {
            1.. if requested != sizes[0] => format!("{} (not {requested})", text::format_sizes(sizes)),
            _ => text::format_sizes(sizes),
        };
        let verdict = match &outcome.first_difference {
            Some((region, offset)) => {
                let count = text::format_count(outcome.differing_bytes, "byte differs", "bytes differ");
                format!("{count}, first in {region} at offset {offset}")
            }
            None if is_fastest => "matches, fastest".into(),
            None => "matches".into(),
        };
        vec![
            format_sizes(outcome.grid, self.teams),
            format_sizes(outcome.block, self.threads),
            verdict,
            text::format_time(times[times.len() / 2]),
            text::format_time(times[0]),
        ]
    }
}

/// The index of the matching trial that is faster, by more than the noise, than each that ran at other sizes.
fn find_fastest(trials: &[Trial]) -> Option<usize> {
    let results = trials.iter().enumerate().filter_map(|(index, trial)| Some((index, trial.result.as_ref().ok()?)));
    let matching = results.filter(|(_, (outcome, _))| outcome.differing_bytes == 0);
    let (index, (best, best_times)) = matching.clone().min_by_key(|(_, (_, times))| times[times.len() / 2])?;
    let mut others =
        matching.filter(|(_, (outcome, _))| (outcome.grid, outcome.block) != (best.grid, best.block)).peekable();
    let convert = |times: &[u64]| Vec::from_iter(times.iter().map(|&time| time as f64));
    (others.peek().is_some() && others.all(|(_, (_, times))| is_faster(&convert(best_times), &convert(times))))
        .then_some(index)
}

fn format_trials(trials: &[Trial]) -> String {
    let fastest = find_fastest(trials);
    let mut rows = vec![["teams", "threads", "result", "median", "min"].map(String::from).into()];
    rows.extend(trials.iter().enumerate().map(|(index, trial)| trial.make_row(fastest == Some(index))));
    let kernel = trials.iter().find_map(|trial| Some(format_kernel_name(&trial.result.as_ref().ok()?.0.kernel) + "\n"));
    let is_overridden = rows.iter().any(|row: &Vec<String>| row[..2].iter().any(|size| size.contains("(not ")));
    let notes = [
        (is_overridden, "The region's clauses or the device's limits override the sizes in parentheses.\n"),
        (
            trials.len() > 1 && fastest.is_none(),
            "No size wins by more than the noise; a higher --repeat resolves smaller differences.\n",
        ),
    ];
    let notes: String = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
    kernel.unwrap_or_default() + &text::format_table(&rows, 3) + &notes
}
