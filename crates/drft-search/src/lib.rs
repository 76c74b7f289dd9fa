#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
// Some crate-private functions serve only fine-tuning.
#![cfg_attr(not(feature = "finetune"), allow(dead_code))]

mod adapter;
mod answer;
mod background;
mod clip_export;
mod collector;
mod copies;
mod discovery;
mod encoded_query;
mod error;
mod evaluation;
mod event;
mod export;
mod feature_directory;
#[cfg(feature = "finetune")]
mod finetune;
#[cfg(feature = "finetune")]
mod fitting;
mod indexed_video;
mod labeled_videos;
mod library;
mod localize;
mod models;
mod options;
mod pipeline;
mod query;
mod retrieval;
mod scheduler;
mod signals;
mod text_encoder;
mod top_k;
mod tracks;
mod tuned_model;
mod vector_math;
mod video_ids;
mod video_resolver;
mod video_tracks;
mod word_feature_encoder;
mod zero_shot;

pub use answer::{Answer, Explanation, Moment, Timeline};
pub use clip_export::ExportedClip;
pub use discovery::discover_videos;
pub use drft_base::{CancellationToken, Span};
pub use drft_index::{Index, IndexedModel, IndexedVideo, PruneOptions, PruneReport};
pub use drft_media::Listing;
pub use drft_video::WeightFiles;
pub use error::{DirectoryConflict, Error, Result};
pub use evaluation::{Evaluation, evaluate};
pub use event::{Observer, ProgressEvent};
pub use export::{Extraction, attach_recipe, reduce};
pub use feature_directory::FeatureFolder;
#[cfg(feature = "finetune")]
pub use finetune::{Tuning, TuningRun};
#[cfg(feature = "finetune")]
pub use fitting::{FittingSet, LocalizerFit, fit_localizer};
pub use library::{Library, LibrarySummary};
pub use models::{CONTROL_MODEL_WARNING, ModelKind};
pub use options::{MomentSelection, Options, Shard};
pub use query::{Example, Query};
pub use tuned_model::TuningReport;
pub use video_ids::get_video_id;
pub use video_resolver::VideoResolver;
pub use word_feature_encoder::attach_text_encoder;
