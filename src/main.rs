//! The `drft` command-line interface.

#![forbid(unsafe_code)]

mod ablate;
mod attach_recipe;
mod error_hints;
mod eval;
mod export;
mod extract;
mod find;
mod flags;
mod import_lgi;
mod index;
mod inspect;
mod mpi_job;
mod output;
mod pages;
mod progress;
mod reduce;
mod report;
mod score;
mod serve;
mod summaries;
mod train;
mod unused_flags;
mod video_flags;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::unused_flags::FlagChecker;

/// Finds the moment in a video that a sentence describes.
#[derive(Parser)]
#[command(name = "drft", version, max_term_width = 110)]
#[command(
    after_help = "Examples:\n  drft find ~/videos -q \"a dog catches a frisbee\"\n  drft serve ~/videos\n  \
    drft train ~/videos/labels.csv --out runs/mine\n  drft find runs/mine new.mp4 -q \"a person opens the door\""
)]
enum Command {
    Find(find::FindArgs),
    Serve(serve::ServeArgs),
    Index(index::IndexArgs),
    Train(train::TrainArgs),
    Eval(eval::EvalArgs),
    Extract(extract::ExtractArgs),
    Report(report::ReportArgs),
    Ablate(ablate::AblateArgs),
    Score(score::ScoreArgs),
    Inspect(inspect::InspectArgs),
    ImportLgi(import_lgi::ImportLgiArgs),
    Export(export::ExportArgs),
    AttachRecipe(attach_recipe::AttachRecipeArgs),
    Reduce(reduce::ReduceArgs),
    /// Print a shell completion script
    #[command(
        after_help = "Example:\n  drft completions bash > ~/.local/share/bash-completion/completions/drft"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let matches = Command::command().get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let flag_checker = FlagChecker::new(&Command::command(), &matches);
    let result = match command {
        Command::Find(args) => args.run(flag_checker),
        Command::Serve(args) => args.run(flag_checker),
        Command::Index(args) => args.run(flag_checker),
        Command::Train(args) => args.run(flag_checker),
        Command::Eval(args) => args.run(flag_checker),
        Command::Extract(args) => args.run(flag_checker),
        Command::Report(args) => args.run(),
        Command::Ablate(args) => args.run(flag_checker),
        Command::Score(args) => args.run(),
        Command::Inspect(args) => args.run(flag_checker),
        Command::ImportLgi(args) => args.run(),
        Command::Export(args) => args.run(),
        Command::AttachRecipe(args) => args.run(flag_checker),
        Command::Reduce(args) => args.run(),
        Command::Completions { shell } => print_completions(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_error(error);
            ExitCode::FAILURE
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "drft", &mut script);
    Ok(output::print_result(String::from_utf8(script)?)?)
}
