//! Runs DRFT's dense model on a video's tracks, with a SigLIP sentence embedding as a one-word query.

use drft_base::{Features, VideoFeatures};
use drft_core::Grounder;

use crate::video_tracks::VideoTracks;

/// The name of the stream that contains the frame embeddings.
pub const FRAME_STREAM_NAME: &str = "rgb";
/// Resampled embeddings need eight times the memory of quantized ones, so they are cached only above this
/// row count, where resampling for each query would dominate the search time.
const MAX_UNCACHED_ROW_COUNT: usize = 600;

/// The network, and a query embedding scaled to unit variance.
pub struct NetworkQuery {
    grounder: Grounder,
    word_vector: Vec<f32>,
}

/// Scales the unit-length `centered_embedding` so that its channels have unit variance.
pub fn create_word_vector(centered_embedding: &[f32]) -> Vec<f32> {
    let scale = (centered_embedding.len() as f32).sqrt();
    centered_embedding.iter().map(|value| value * scale).collect()
}

/// Resamples the embeddings of `tracks`, whose rows have unequal durations, to twice as many rows of equal duration.
fn resample_embeddings(tracks: &VideoTracks<'_>) -> drft_core::Result<Features> {
    if let Some(features) = tracks.resampled_embeddings.get() {
        return Ok(features.clone());
    }
    let mut embedding_values = Vec::new();
    for row_index in tracks.sample_uniform_rows(2 * tracks.get_row_count()) {
        embedding_values.extend(tracks.embeddings.dequantize_row(row_index));
    }
    let features = Features::new(embedding_values, tracks.embeddings.dim())?;
    if tracks.get_row_count() > MAX_UNCACHED_ROW_COUNT {
        tracks.resampled_embeddings.get_or_init(|| features.clone());
    }
    Ok(features)
}

/// Returns the network's input for the stream `stream_name`.
pub fn create_stream_features(tracks: &VideoTracks<'_>, stream_name: &str) -> drft_core::Result<Features> {
    if stream_name == FRAME_STREAM_NAME {
        return resample_embeddings(tracks);
    }
    tracks.get_stream(stream_name).cloned().ok_or_else(|| drft_core::Error::MissingStream(stream_name.into()))
}

impl NetworkQuery {
    pub fn new(grounder: &Grounder, centered_embedding: &[f32]) -> Self {
        Self { grounder: grounder.clone(), word_vector: create_word_vector(centered_embedding) }
    }

    /// Returns, for each row of `tracks`, the probability that it is inside the moment.
    pub fn compute_relevance(&self, tracks: &VideoTracks<'_>) -> drft_core::Result<Vec<f32>> {
        let mut features = VideoFeatures::new(tracks.get_duration());
        for stream in &self.grounder.model().card.streams {
            features = features.with_stream(&stream.name, create_stream_features(tracks, &stream.name)?);
        }
        let answer = self.grounder.encode(&features)?.find_by_embeddings(&self.word_vector)?;
        Ok(tracks.resample_to_rows(&answer.compute_curve()))
    }
}
