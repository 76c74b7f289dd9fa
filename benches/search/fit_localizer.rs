//! Fits the constants of the zero-shot localizer, and prints their scores. docs/accuracy.md gives the command that
//! produced the shipped constants.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use drft_data::Annotations;
use drft_search::{FittingSet, Options, fit_localizer};

/// Fit the localizer's constants to labeled videos. Use development sets only
#[derive(Parser)]
struct FitArgs {
    /// A label file, the directory of its videos, and the weight of each of its queries. Repeat it for each set
    #[arg(long = "set", num_args = 3, value_names = ["LABELS", "DIR", "WEIGHT"], required = true)]
    set_arguments: Vec<String>,
    /// A file with one sentence on each line, none of which occurs in any of the videos
    #[arg(long = "absent", value_name = "FILE")]
    absent_sentences_path: PathBuf,
    /// The file to write the constants to
    #[arg(
        long = "out",
        value_name = "FILE",
        default_value = "crates/drft-search/src/zero_shot/constants.json"
    )]
    output_path: PathBuf,
}

fn read_set([labels_path, video_directory, loss_weight]: &[String; 3]) -> Result<FittingSet> {
    Ok(FittingSet {
        name: labels_path.clone(),
        labels: Annotations::read_training_annotations(labels_path.as_ref())?,
        video_directory: video_directory.into(),
        loss_weight: loss_weight
            .parse()
            .with_context(|| format!("WEIGHT must be a number, got {loss_weight:?}"))?,
    })
}

fn main() -> Result<()> {
    let arguments = FitArgs::parse();
    let (set_arguments, _) = arguments.set_arguments.as_chunks();
    let sets: Vec<_> = set_arguments.iter().map(read_set).collect::<Result<_>>()?;
    let absent_text = std::fs::read_to_string(&arguments.absent_sentences_path)
        .with_context(|| format!("cannot read {}", arguments.absent_sentences_path.display()))?;
    let absent_sentences: Vec<_> = absent_text.lines().filter(|line| !line.trim().is_empty()).collect();

    let fit = fit_localizer(&sets, &absent_sentences, &Options::default(), &mut |_| {})?;
    std::fs::write(&arguments.output_path, format!("{:#}\n", fit.constants))?;
    println!("{:#}", fit.scores);
    Ok(())
}
