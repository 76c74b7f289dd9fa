//! Localization by a DRFT model that was trained on a dataset, over the features of its recipe.

use std::path::Path;
use std::sync::Arc;

use drft_base::{Recipe, VideoFeatures};
use drft_core::Grounder;
use drft_index::{Index, IndexEntry};

use crate::answer::{Answer, MIN_FOUND_PROBABILITY, Moment};
use crate::collector::VideoAnswer;
use crate::error::{Error, Result};
use crate::event::{Observer, ProgressEvent};
use crate::indexed_video::IndexedVideo;
use crate::options::{MomentSelection, Options};
use crate::pipeline::{Localizer, ScopedQuery};
use crate::tracks::Track;
use crate::tracks::recipe::RecipeExtractor;
use crate::word_feature_encoder::attach_text_encoder;

/// The warning to show for a model that was trained on zeroed or shuffled features.
pub const CONTROL_MODEL_WARNING: &str = "this model was trained as a control, on zeroed or shuffled features; its answers do not depend on the video";

/// The maximum number of occurrences that are listed in one video.
const MAX_OCCURRENCE_COUNT: usize = 1000;

pub struct GrounderLocalizer {
    grounder: Grounder,
    pub recipe: Recipe,
    pub track: Track,
}

impl GrounderLocalizer {
    pub fn load(model_path: &Path, index: &Index, options: &Options, observer: Observer<'_>) -> Result<Self> {
        let mut grounder = Grounder::load(model_path, &options.resolve_device()?)?;
        if options.should_quantize_trained_model {
            grounder = grounder.in_int8()?;
        }
        let card = &grounder.model().card;
        let recipe = card.recipe.clone().ok_or(Error::MissingRecipe)?;
        if card.control.is_some() {
            observer(ProgressEvent::UserMessage(CONTROL_MODEL_WARNING));
        }
        let grounder = attach_text_encoder(grounder, options, observer)?;
        let extractor = RecipeExtractor::new(&recipe, &options.weight_files, grounder.device(), index);
        Ok(Self { track: Track::open(index, Arc::new(extractor))?, grounder, recipe })
    }

    fn read_features(&self, video: &IndexedVideo, entry_buffer: &mut Vec<u8>) -> Result<VideoFeatures> {
        let entry_path = self.track.store.get_entry_path(&video.content_hash);
        let entry = IndexEntry::read(&entry_path, entry_buffer)?;
        let mut features = VideoFeatures::new(video.duration);
        for stream in &self.grounder.model().card.streams {
            features = features.with_stream(&stream.name, entry.read_features(&stream.name)?);
        }
        Ok(features)
    }
}

/// Finds the occurrences in `answer`, which was limited to `max_moment_count` moments. If the query is found, they are
/// the first moment, and each later one that is probable and overlaps no earlier occurrence.
fn create_video_answer(answer: Answer, max_moment_count: usize) -> VideoAnswer {
    let is_probable = |moment: &Moment| moment.score >= Some(MIN_FOUND_PROBABILITY);
    let mut occurrences = Vec::<Moment>::new();
    for moment in answer.moments.iter().filter(|_| answer.found) {
        let is_disjoint = occurrences.iter().all(|occurrence| occurrence.span.iou(moment.span) <= 0.0);
        if occurrences.is_empty() || (is_probable(moment) && is_disjoint) {
            occurrences.push(moment.clone());
        }
    }
    occurrences.sort_by(|left, right| left.span.start.total_cmp(&right.span.start));
    let is_truncated = answer.found && answer.moments.get(max_moment_count - 1).is_some_and(is_probable);
    VideoAnswer { answer, occurrences, has_all_occurrences: !is_truncated }
}

impl Localizer for GrounderLocalizer {
    /// The network encodes a sentence together with a video, so the encoded query is the sentence itself.
    type EncodedQuery = String;
    const MAX_QUERIES_PER_PASS: usize = usize::MAX;

    fn encode_queries(&self, queries: &[ScopedQuery<'_>]) -> Result<Vec<String>> {
        queries
            .iter()
            .map(|scoped_query| {
                scoped_query.query.as_sentence().map(String::from).ok_or(Error::ExamplesUnsupported)
            })
            .collect()
    }

    fn create_empty_answer(&self, query: &String) -> Answer {
        Answer { query: query.clone(), ..Answer::default() }
    }

    fn localize_queries(
        &self,
        queries: &[&String],
        video: &IndexedVideo,
        moment_selection: MomentSelection,
        entry_buffer: &mut Vec<u8>,
    ) -> Result<Vec<VideoAnswer>> {
        let max_moment_count = match moment_selection {
            MomentSelection::Top(moment_count) => moment_count,
            MomentSelection::AllOccurrences => MAX_OCCURRENCE_COUNT,
        };
        let features = self.read_features(video, entry_buffer)?;
        let grounder = self.grounder.clone().with_top(max_moment_count);
        let encoded_video = grounder.encode(&features).map_err(|cause| Error::UnencodableVideo {
            video_path: video.path.clone(),
            cause: cause.into(),
        })?;
        let sentences: Vec<_> = queries.iter().map(|query| query.as_str()).collect();
        let answers = sentences.iter().zip(encoded_video.find_all(&sentences)?);
        Ok(answers
            .map(|(sentence, answer)| Answer::from_model(sentence, &video.path, video.duration, answer))
            .map(|answer| create_video_answer(answer, max_moment_count))
            .collect())
    }

    fn has_scores(&self) -> bool {
        self.grounder.model().card.config.head.has_scores()
    }
}
