//! Annotations, feature files, datasets and metrics for temporal video grounding. This crate does not
//! depend on Burn.
//!
//! ```no_run
//! use drft_data::{Dataset, Selection};
//!
//! let dataset = Dataset::open("data/charades")?;
//! let corpus = dataset.check(&Selection::default())?;
//! let query = &corpus.split("train")?.queries[0];
//! let stream_features = corpus.features(&query.video)?;
//! println!("{}: {} rows", query.sentence, stream_features[0].rows());
//! # Ok::<(), drft_data::Error>(())
//! ```

mod absent_query_sampler;
mod annotations;
mod batch_sampler;
mod bootstrap;
mod dataset;
mod error;
mod evaluator;
mod features;
mod metrics;
mod predictions;
mod query;
mod recipe_file;
mod statistics;
pub mod synthetic;
mod text;
mod validation_error;
mod video_ids;

pub use absent_query_sampler::AbsentQuerySampler;
pub use annotations::{
    AbsentQueries, Annotations, DatasetMetadata, Label, LabelTable, LabelTableError, SpanCounts,
    escape_formula,
};
pub use batch_sampler::{GroupKey, sample_batches};
pub use bootstrap::compute_confidence_interval;
pub use dataset::{Corpus, Dataset, Selection, Split, ValidationReport, WordFeatureStore};
pub use error::{Error, ErrorCause, Result};
pub use evaluator::{EvaluationReport, PredictionEvaluator, RankedSpan};
pub use features::{ArrayOptions, FeatureShape, FeatureStore, is_feature_file, read_features, write_npy};
pub use metrics::{ScoredSpan, Scores, compute_auc, find_best_constant_span};
pub use predictions::{MatchedScores, Predictions};
pub use query::{Query, QueryId};
pub use recipe_file::{RecipeMerger, read_recipe, write_recipe};
pub use statistics::{compute_mean_and_std, standardize_streams};
pub use text::read_text;
pub use validation_error::DatasetValidationError;
pub use video_ids::{DIRECTORY_SEPARATOR, has_video_extension, normalize_video_id};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeDoctests;
