use std::path::PathBuf;

use drft_base::CancellationToken;
use drft_core::{Backend, Device};
use drft_video::WeightFiles;

use crate::error::Result;

/// The settings of indexing and search. Start from `Options::default()`.
#[derive(Clone, Debug)]
pub struct Options {
    /// The path of a fine-tuned or trained model. `None` selects the pretrained model.
    pub model: Option<PathBuf>,
    /// The sources of pretrained weights, and the cache directory that stores the weights and the index.
    pub weight_files: WeightFiles,
    /// The text encoder for a model that was trained on precomputed word features: a directory, or a repository name on
    /// the Hugging Face hub. `None` selects the encoder that the model names.
    pub text_encoder: Option<PathBuf>,
    /// The compute device. `None` selects the fastest backend that is compiled in and available.
    pub device: Option<Device>,
    /// Whether to run the pretrained image tower in f32 on a CPU, instead of int8.
    pub should_embed_in_f32: bool,
    /// Whether to run a trained model [in int8](drft_core::Grounder::in_int8) on a CPU, instead of f32.
    pub should_quantize_trained_model: bool,
    /// The moments that an answer lists.
    pub moment_selection: MomentSelection,
    /// The minimum score of a moment in an answer, from 0 to 1.
    pub min_score: f64,
    /// The subset of the videos to index.
    pub shard: Shard,
    /// If set, recipe features are extracted again, and the networks' input images are written to a subdirectory of
    /// this directory for each video.
    pub image_directory: Option<PathBuf>,
    /// The token that cancels indexing from another thread.
    pub cancel: CancellationToken,
}

/// The moments that an answer lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MomentSelection {
    /// This number of moments with the highest scores, however low those are.
    Top(usize),
    /// Every moment that probably matches, ordered by video and then by time.
    AllOccurrences,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            model: None,
            weight_files: WeightFiles::default(),
            text_encoder: None,
            device: None,
            should_embed_in_f32: false,
            should_quantize_trained_model: false,
            moment_selection: MomentSelection::Top(3),
            min_score: 0.0,
            shard: Shard::ALL,
            image_directory: None,
            cancel: CancellationToken::default(),
        }
    }
}

impl Options {
    pub(crate) fn resolve_device(&self) -> Result<Device> {
        match &self.device {
            Some(device) => Ok(device.clone()),
            None => Ok(Backend::fastest().device()?),
        }
    }
}

/// One process's subset of the videos: every `shard_count`-th video, starting at `shard_index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    shard_index: usize,
    shard_count: usize,
}

impl Shard {
    /// The shard that contains every video.
    pub const ALL: Self = Self { shard_index: 0, shard_count: 1 };

    /// Returns `None` unless the zero-based `shard_index` is less than `shard_count`.
    pub fn new(shard_index: usize, shard_count: usize) -> Option<Self> {
        (shard_index < shard_count).then_some(Self { shard_index, shard_count })
    }

    /// Returns the shard `inner_shard` of the videos in this shard.
    pub fn subdivide(self, inner_shard: Self) -> Self {
        Self {
            shard_index: self
                .shard_index
                .saturating_add(self.shard_count.saturating_mul(inner_shard.shard_index)),
            shard_count: self.shard_count.saturating_mul(inner_shard.shard_count),
        }
    }

    pub(crate) fn select_items<T>(self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        items.into_iter().skip(self.shard_index).step_by(self.shard_count)
    }
}
