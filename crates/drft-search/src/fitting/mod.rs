//! Fits the constants of the zero-shot localizer to labeled videos and to synthetic edits of them.

mod corpus;
mod report;
mod score_stage;
mod span_stage;
mod synthesis;

use self::corpus::FittingCorpus;
pub use self::corpus::FittingSet;
use crate::error::Result;
use crate::event::Observer;
use crate::options::Options;
use crate::zero_shot::constants::LocalizerConstants;

/// The result of [`fit_localizer`].
#[non_exhaustive]
pub struct LocalizerFit {
    /// The content of `src/zero_shot/constants.json`.
    pub constants: serde_json::Value,
    /// The scores of the constants on the data that they were fitted to.
    pub scores: serde_json::Value,
}

/// Fits the localizer to `sets`, whose videos are indexed if necessary. `absent_sentences` must occur in none of them.
///
/// This serves the development of drft: the constants take effect when the crate is rebuilt with them.
pub fn fit_localizer(
    sets: &[FittingSet],
    absent_sentences: &[&str],
    options: &Options,
    observer: Observer<'_>,
) -> Result<LocalizerFit> {
    let mut corpus = FittingCorpus::load(sets, absent_sentences, options, observer)?;
    corpus.synthetic_videos = synthesis::synthesize_videos(&corpus.real_videos);
    // Each stage decodes moments with the constants of the earlier stages.
    let mut constants = LocalizerConstants::default();
    constants.span_weights = span_stage::fit_span_weights(&corpus);
    constants.presence_weights = score_stage::fit_presence_weights(&corpus, &constants);
    constants.rank_weights = score_stage::fit_rank_weights(&corpus, &constants);
    Ok(LocalizerFit {
        scores: report::compute_scores(&corpus, &constants),
        constants: serde_json::json!(constants),
    })
}
