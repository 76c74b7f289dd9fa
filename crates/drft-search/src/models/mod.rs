//! The two localizers: signals over SigLIP embeddings, and a DRFT model trained on a dataset.

mod grounder;
pub(crate) mod siglip;

use drft_base::Recipe;
use drft_index::Index;
use serde::Serialize;

pub use self::grounder::CONTROL_MODEL_WARNING;
use self::grounder::GrounderLocalizer;
use self::siglip::SiglipLocalizer;
use crate::answer::Answer;
use crate::error::{Error, Result};
use crate::event::{Observer, ProgressEvent};
use crate::options::{MomentSelection, Options};
use crate::pipeline::{Localizer, QueryBatch, run_search};
use crate::tracks::Track;
use crate::tuned_model::TunedModel;

/// The kind of model that answers a library's queries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelKind {
    /// SigLIP without fine-tuning.
    Pretrained,
    /// SigLIP with an adapter that was fine-tuned on a label file.
    Tuned,
    /// DRFT, trained on a dataset's features.
    Trained,
}

pub(crate) enum SearchModel {
    Siglip(Box<SiglipLocalizer>),
    Grounder(Box<GrounderLocalizer>),
}

impl SearchModel {
    /// Loads `options.model`, or the pretrained model if that is `None`.
    pub fn load(index: &Index, options: &Options, observer: Observer<'_>) -> Result<Self> {
        let tuned_model = match &options.model {
            None => None,
            Some(model_path) if TunedModel::is_model_file(model_path) => Some(TunedModel::load(model_path)?),
            Some(model_path) => {
                return Ok(Self::Grounder(
                    GrounderLocalizer::load(model_path, index, options, observer)?.into(),
                ));
            }
        };
        Ok(Self::Siglip(SiglipLocalizer::load(tuned_model, index, options, observer)?.into()))
    }

    pub fn get_kind(&self) -> ModelKind {
        match self {
            Self::Siglip(localizer)
                if localizer.tuned_card().is_some_and(|card| card.report.has_significant_gain) =>
            {
                ModelKind::Tuned
            }
            Self::Siglip(_) => ModelKind::Pretrained,
            Self::Grounder(_) => ModelKind::Trained,
        }
    }

    /// Returns the tracks in which each video must have an entry.
    pub fn get_tracks(&self) -> &[Track] {
        match self {
            Self::Siglip(localizer) => &localizer.tracks,
            Self::Grounder(localizer) => std::slice::from_ref(&localizer.track),
        }
    }

    pub fn get_recipe(&self) -> Option<&Recipe> {
        match self {
            Self::Siglip(localizer) => localizer.auxiliary_recipe.as_ref(),
            Self::Grounder(localizer) => Some(&localizer.recipe),
        }
    }

    pub fn as_siglip(&self) -> Result<&SiglipLocalizer> {
        match self {
            Self::Siglip(localizer) => Ok(localizer),
            Self::Grounder(_) => Err(Error::ExamplesUnsupported),
        }
    }

    /// Precomputes the background embedding, or warns if the model has no scores to rank `video_count` videos.
    pub fn prepare_search(&self, video_count: usize, observer: Observer<'_>) -> Result<()> {
        match self {
            Self::Siglip(localizer) if video_count > 0 => {
                localizer.text_encoder.get_or_compute_background()?;
            }
            Self::Grounder(localizer) if video_count > 1 && !localizer.has_scores() => {
                observer(ProgressEvent::UserMessage(
                    "this model does not output scores, so videos are not ranked and one moment is listed for each video",
                ));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn search_batches(
        &self,
        batches: &[QueryBatch<'_>],
        moment_selection: MomentSelection,
    ) -> Result<Vec<Answer>> {
        match self {
            Self::Siglip(localizer) => run_search(localizer.as_ref(), batches, moment_selection),
            Self::Grounder(localizer) => run_search(localizer.as_ref(), batches, moment_selection),
        }
    }
}
