//! `drft reduce`: reduces the dimensionality of extracted features.

use std::path::PathBuf;

use anyhow::Result;

use crate::output;

/// Fit a PCA to extracted features, and write a copy with fewer channels
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drft reduce data/c3d --out data/c3d-500")]
pub struct ReduceArgs {
    /// An output directory of `drft extract`
    #[arg(value_name = "FEATURES")]
    feature_directory: PathBuf,
    /// The output directory, which also receives pca.safetensors
    #[arg(long = "out", value_name = "DIR")]
    output_directory: PathBuf,
    /// The number of output channels
    #[arg(long = "dim", value_name = "DIM", default_value_t = 500)]
    channel_count: usize,
}

impl ReduceArgs {
    pub fn run(self) -> Result<()> {
        let video_count =
            drft_search::reduce(&self.feature_directory, &self.output_directory, self.channel_count)?;
        let summary_line = format!(
            "{video_count} videos, {} channels: {}",
            self.channel_count,
            self.output_directory.display()
        );
        Ok(output::print_result(summary_line)?)
    }
}
