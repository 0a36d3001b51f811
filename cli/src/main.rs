//! The `offramp` command.

mod check;
mod info;
mod kernels;
mod launcher;
mod profile;
use offramp_formats::rank;
mod record;
mod replay;
mod run;
mod text;
mod tune;

use clap::{CommandFactory, Parser};
use std::process::ExitCode;

/// Run, inspect and profile OpenMP offload programs on offramp, a replacement for LLVM's libomptarget
#[derive(Parser)]
#[command(name = "offramp", version)]
enum Command {
    Run(run::Args),
    Info(info::Args),
    Profile(profile::Args),
    Report(profile::ReportArgs),
    Tune(tune::Args),
    Check(check::Args),
    Record(record::Args),
    Replay(replay::Args),
    /// Print a script that completes this command in a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "offramp", &mut script);
    text::write_text(std::io::stdout(), str::from_utf8(&script)?)?;
    Ok(ExitCode::SUCCESS)
}

fn report_error(error: &anyhow::Error) {
    let rank = rank::get_rank().map(|rank| format!(" [rank {rank}]")).unwrap_or_default();
    // With standard error closed there is nobody to tell.
    let _ = text::write_text(std::io::stderr(), &format!("offramp: error: {error:#}{rank}\n"));
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => run::run_program(args),
        Command::Info(args) => info::run_info(args),
        Command::Profile(args) => profile::run_profile(args),
        Command::Report(args) => profile::run_report(args),
        Command::Tune(args) => tune::run_tune(args),
        Command::Check(args) => check::run(args),
        Command::Record(args) => record::run_record(args),
        Command::Replay(args) => replay::run_replay(args),
        Command::Completions { shell } => print_completions(shell),
    };
    result.unwrap_or_else(|error| {
        report_error(&error);
        ExitCode::from(error.downcast_ref().map_or(2, launcher::SpawnError::get_exit_code))
    })
}
