//! One video's tracks in memory.

use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use drft_base::{Features, Span};
use drft_index::{IndexEntry, QuantizedEmbeddings};

use crate::error::Result;
use crate::tracks::frames;
use crate::vector_math::{compute_dot_product, compute_mean};

/// The maximum number of rows from which [`VideoTracks::diversity`] is estimated.
const MAX_DIVERSITY_ROW_COUNT: usize = 256;

/// The frame track of a video or excerpt, and the streams of its auxiliary tracks.
pub struct VideoTracks<'a> {
    pub embeddings: QuantizedEmbeddings<'a>,
    /// The embedding of each row's changed region, or of its frame if it has none. `None` if no row has a region.
    pub region_embeddings: Option<QuantizedEmbeddings<'a>>,
    /// The start time of each row, followed by the end time of the last row.
    pub boundary_times: Vec<f64>,
    /// For each row, the magnitude of the scene change at its start, from 0 to 1.
    pub novelty: Vec<f32>,
    /// For each row, its cosine distance from the previous row. It is 0 for the first row.
    pub adjacent_distances: Vec<f32>,
    /// The mean cosine distance between two rows, which is low if the video shows a single scene.
    pub diversity: f32,
    /// The columns of the auxiliary tracks, by name. The rows of each stream are at equal time intervals.
    pub features_by_stream: Vec<(String, Features)>,
    /// A cache of `embeddings` resampled to equal intervals, for the adapter's network.
    pub resampled_embeddings: OnceLock<Features>,
}

/// Reads every column of the entry at `entry_path` as a named stream.
pub fn read_streams(entry_path: &Path, entry_buffer: &mut Vec<u8>) -> Result<Vec<(String, Features)>> {
    let entry = IndexEntry::read(entry_path, entry_buffer)?;
    let mut features_by_stream = Vec::new();
    for stream_name in entry.list_column_names() {
        let features = entry.read_features(&stream_name)?;
        features_by_stream.push((stream_name, features));
    }
    Ok(features_by_stream)
}

impl<'a> VideoTracks<'a> {
    /// Borrows the embeddings of `frame_entry`, which must have `channel_count` channels.
    pub fn new(
        frame_entry: &IndexEntry<'a>,
        channel_count: usize,
        features_by_stream: Vec<(String, Features)>,
    ) -> Result<Self> {
        Ok(Self {
            region_embeddings: frames::read_region_embeddings(frame_entry, channel_count)?,
            features_by_stream,
            ..Self::from_frame_rows(
                QuantizedEmbeddings::from_entry(frame_entry, channel_count)?,
                frames::read_boundary_times(frame_entry)?,
                frames::read_novelty(frame_entry)?,
            )
        })
    }

    /// Creates tracks without regions or auxiliary streams.
    pub fn from_frame_rows(
        embeddings: QuantizedEmbeddings<'a>,
        boundary_times: Vec<f64>,
        novelty: Vec<f32>,
    ) -> Self {
        let row_count = embeddings.row_count();
        let compute_adjacent_distance = |row_index: usize| {
            let cosines =
                embeddings.score_rows(&embeddings.convert_row_to_query(row_index), row_index - 1..row_index);
            1.0 - cosines[0].clamp(0.0, 1.0)
        };
        let sampled_row_indices = (0..row_count).step_by(row_count.div_ceil(MAX_DIVERSITY_ROW_COUNT));
        let row_weight = (sampled_row_indices.len() as f32).recip();
        let mean_embedding =
            embeddings.compute_weighted_sum(sampled_row_indices.map(|row_index| (row_index, row_weight)));
        Self {
            adjacent_distances: [0.0]
                .into_iter()
                .chain((1..row_count).map(compute_adjacent_distance))
                .collect(),
            diversity: 1.0 - compute_dot_product(&mean_embedding, &mean_embedding),
            embeddings,
            region_embeddings: None,
            boundary_times,
            novelty,
            features_by_stream: Vec::new(),
            resampled_embeddings: OnceLock::new(),
        }
    }

    pub fn get_row_count(&self) -> usize {
        self.novelty.len()
    }

    pub fn get_duration(&self) -> f64 {
        self.boundary_times[self.get_row_count()]
    }

    pub fn get_stream(&self, stream_name: &str) -> Option<&Features> {
        self.features_by_stream
            .iter()
            .find(|(stored_name, _)| stored_name == stream_name)
            .map(|(_, features)| features)
    }

    /// Returns the time span of the rows in `row_range`.
    pub fn get_span(&self, row_range: &Range<usize>) -> Span {
        Span::new(self.boundary_times[row_range.start], self.boundary_times[row_range.end])
    }

    /// Returns the row that contains `time_seconds`, or the nearest row.
    pub fn find_row(&self, time_seconds: f64) -> usize {
        self.boundary_times[1..]
            .partition_point(|&end_time| end_time < time_seconds)
            .min(self.get_row_count() - 1)
    }

    /// Returns the row at the center of each of `interval_count` equal intervals.
    pub fn sample_uniform_rows(&self, interval_count: usize) -> impl Iterator<Item = usize> {
        (0..interval_count).map(move |interval_index| {
            self.find_row(self.get_duration() * (interval_index as f64 + 0.5) / interval_count as f64)
        })
    }

    /// Returns each row that overlaps `span`, with the fraction of the row that is inside `span`.
    pub fn find_overlapping_rows(&self, span: Span) -> impl Iterator<Item = (usize, f32)> {
        (self.find_row(span.start)..=self.find_row(span.end)).filter_map(move |row_index| {
            let row_duration_seconds = self.boundary_times[row_index + 1] - self.boundary_times[row_index];
            let overlap_fraction = span
                .shift_times(-self.boundary_times[row_index])
                .clamp_to_duration(row_duration_seconds)
                .length()
                / row_duration_seconds;
            (overlap_fraction > 0.0).then_some((row_index, overlap_fraction as f32))
        })
    }

    /// Converts `interval_values`, which cover the video at equal intervals, to one mean value for each row.
    pub fn resample_to_rows(&self, interval_values: &[f32]) -> Vec<f32> {
        let get_value_index = |time_seconds: f64| {
            (time_seconds / self.get_duration() * interval_values.len() as f64).round() as usize
        };
        let compute_row_mean = |row_index: usize| {
            let start_index = get_value_index(self.boundary_times[row_index]).min(interval_values.len() - 1);
            let end_index = get_value_index(self.boundary_times[row_index + 1])
                .clamp(start_index + 1, interval_values.len());
            compute_mean(&interval_values[start_index..end_index])
        };
        (0..self.get_row_count()).map(compute_row_mean).collect()
    }

    /// Copies `row_range` and the corresponding rows of each stream, with times relative to the first row's start.
    pub fn copy_excerpt(&self, row_range: Range<usize>) -> VideoTracks<'static> {
        let normalized_span = self.get_span(&row_range).scale_times(self.get_duration().recip());
        let copy_stream = |(stream_name, features): &(String, Features)| {
            let stream_row_span = normalized_span.scale_times(features.rows() as f64);
            let start_row_index = (stream_row_span.start.round() as usize).min(features.rows() - 1);
            let end_row_index =
                (stream_row_span.end.round() as usize).clamp(start_row_index + 1, features.rows());
            let values = &features.values()[start_row_index * features.dim()..end_row_index * features.dim()];
            (
                stream_name.clone(),
                Features::new(values.into(), features.dim())
                    .expect("a non-empty row range of valid features is valid"),
            )
        };
        let start_time = self.boundary_times[row_range.start];
        let boundary_times = &self.boundary_times[row_range.start..=row_range.end];
        VideoTracks {
            region_embeddings: self
                .region_embeddings
                .as_ref()
                .map(|embeddings| embeddings.copy_rows(row_range.clone())),
            features_by_stream: self.features_by_stream.iter().map(copy_stream).collect(),
            ..VideoTracks::from_frame_rows(
                self.embeddings.copy_rows(row_range.clone()),
                boundary_times.iter().map(|time_seconds| time_seconds - start_time).collect(),
                self.novelty[row_range].into(),
            )
        }
    }
}

#[cfg(test)]
impl VideoTracks<'static> {
    /// Creates tracks with one row for each second and no streams.
    pub fn from_embeddings(embeddings: &[impl AsRef<[f32]>]) -> Self {
        let boundary_times = (0..=embeddings.len()).map(|row_index| row_index as f64).collect();
        let embeddings = QuantizedEmbeddings::from_vectors(embeddings);
        let novelty = frames::compute_novelty(&embeddings);
        Self::from_frame_rows(embeddings, boundary_times, novelty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_unequal_length_are_sampled_overlapped_and_copied_by_time() {
        let flow_features = Features::new((0..8u8).map(f32::from).collect(), 1).unwrap();
        let tracks = VideoTracks {
            boundary_times: vec![0.0, 0.5, 1.0, 6.0, 8.0],
            features_by_stream: vec![("flow".into(), flow_features)],
            ..VideoTracks::from_embeddings(&[[1.0], [2.0], [3.0], [4.0]])
        };
        assert_eq!(tracks.sample_uniform_rows(4).collect::<Vec<_>>(), [1, 2, 2, 3]);
        assert_eq!(
            tracks.find_overlapping_rows(Span::new(1.0, 6.5)).collect::<Vec<_>>(),
            [(2, 1.0), (3, 0.25)]
        );
        assert_eq!(
            tracks.resample_to_rows(tracks.get_stream("flow").unwrap().values()),
            [0.0, 1.0, 3.0, 6.5]
        );

        let excerpt = tracks.copy_excerpt(2..3);
        assert_eq!(excerpt.boundary_times, [0.0, 5.0]);
        assert_eq!(excerpt.embeddings.dequantize_row(0).next(), Some(3.0));
        assert_eq!(excerpt.get_stream("flow").unwrap().values(), [1.0, 2.0, 3.0, 4.0, 5.0]);
    }
}
