//! Feature extraction: one pass over a video's frames produces every stream, and only the current clip is in memory.

mod clips;
mod frame_buffer;
mod layout;

use std::ops::{Range, RangeBounds};
use std::path::Path;

use burn::prelude::*;
use drft_base::{Features, Recipe, Span, VideoFeatures};
use drft_media::{FrameDecoder, FrameGeometry, VideoFile};
use drft_nn::hub::DownloadProgressCallback;
use drft_nn::ops;

use self::clips::{StreamBuffers, StreamClip};
use self::layout::RowLayout;
use crate::error::{Error, Result};
use crate::networks::Networks;
use crate::pca::Pca;
use crate::pixels::{normalize_pixels, write_frame_image};
use crate::recipes::validate_recipe;
use crate::weights::WeightFiles;

/// The features of one video.
#[derive(Clone, Debug, PartialEq)]
pub struct Extracted {
    /// The duration in seconds.
    pub duration: f64,
    /// The name and feature rows of each stream.
    pub streams: Vec<(String, Features)>,
    /// Descriptions of recoverable decoding errors in the file.
    pub damage: Vec<String>,
}

impl From<Extracted> for VideoFeatures {
    fn from(extracted_features: Extracted) -> Self {
        let mut video_features = Self::new(extracted_features.duration);
        for (stream_name, features) in extracted_features.streams {
            video_features = video_features.with_stream(stream_name, features);
        }
        video_features
    }
}

/// Extracts features from video files according to one recipe.
pub struct Extractor {
    recipe: Recipe,
    networks: Networks,
    pca: Option<Pca>,
    device: Device,
}

impl Extractor {
    /// Creates an extractor with the weights that `recipe` specifies. [`WeightFiles::pin`] must have recorded
    /// their hashes in it.
    pub fn load(
        recipe: &Recipe,
        weight_files: &WeightFiles,
        device: &Device,
        on_progress: DownloadProgressCallback<'_>,
    ) -> Result<Self> {
        validate_recipe(recipe)?;
        let pca = if recipe.weights.contains_key("pca") {
            Some(Pca::load(&weight_files.resolve_file("pca", recipe, on_progress)?)?)
        } else {
            None
        };
        let networks = Networks::load(recipe, weight_files, device, on_progress)?;
        Ok(Self { recipe: recipe.clone(), networks, pca, device: device.clone() })
    }

    /// Creates an extractor for the streams of `networks`, with the frame rate, crop and clip settings of `recipe`.
    pub fn with_networks(recipe: &Recipe, networks: Networks, device: &Device) -> Result<Self> {
        validate_recipe(recipe)?;
        Ok(Self { recipe: recipe.clone(), networks, pca: None, device: device.clone() })
    }

    /// Extracts the video at `video_path`, and calls `on_progress` with the completed and total row counts.
    ///
    /// If `image_directory` is set, the middle frame of each row is written there as a PNG file for each stream.
    pub fn extract(
        &self,
        video_path: &Path,
        image_directory: Option<&Path>,
        on_progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Extracted> {
        let video = VideoFile::open(video_path)?;
        self.rows(&video, ..)?.with_image_directory(image_directory).collect_features(
            |completed_row_count, total_row_count| {
                on_progress(completed_row_count, total_row_count);
                Ok(())
            },
        )
    }

    /// Returns a lazy iterator over the rows whose midpoints are in `time_range`. Drop it to cancel extraction.
    pub fn rows<'a>(
        &'a self,
        video: &'a VideoFile,
        time_range: impl RangeBounds<f64>,
    ) -> Result<FeatureRows<'a>> {
        let Recipe { fps, crop, framing, short_side, .. } = self.recipe;
        let layout = RowLayout::new(&self.recipe, video);
        let remaining_row_indices = layout.select_rows(time_range);
        let first_frame_index =
            layout.compute_frame_indices(remaining_row_indices.start.min(layout.row_count - 1))[0];
        let geometry = FrameGeometry { side_length: crop, framing, short_side };
        Ok(FeatureRows {
            extractor: self,
            video,
            layout,
            remaining_row_indices,
            decoder: FrameDecoder::open(video, fps, first_frame_index, geometry)?,
            next_frame_index: first_frame_index,
            stream_buffers: StreamBuffers::default(),
            image_directory: None,
        })
    }
}

/// One row of every stream.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FeatureRow {
    /// The time range that the row represents, in seconds.
    pub span: Span,
    /// The name and values of each stream. All values are finite.
    pub values_by_stream: Vec<(&'static str, Vec<f32>)>,
}

/// An iterator that extracts a video's rows on demand. It ends after the first error.
pub struct FeatureRows<'a> {
    extractor: &'a Extractor,
    video: &'a VideoFile,
    layout: RowLayout,
    remaining_row_indices: Range<usize>,
    decoder: FrameDecoder<'a>,
    next_frame_index: usize,
    stream_buffers: StreamBuffers,
    image_directory: Option<&'a Path>,
}

impl<'a> FeatureRows<'a> {
    /// Sets a directory in which the middle frame of each row is written as a PNG file for each stream.
    pub fn with_image_directory(self, image_directory: Option<&'a Path>) -> Self {
        Self { image_directory, ..self }
    }

    /// Extracts all remaining rows. After each row, calls `on_progress` with the completed and total row counts,
    /// and stops if it returns an error.
    pub fn collect_features<E: From<Error>>(
        mut self,
        mut on_progress: impl FnMut(usize, usize) -> Result<(), E>,
    ) -> Result<Extracted, E> {
        let row_count = self.len();
        let duration_seconds = self.layout.compute_start_time(self.remaining_row_indices.end)
            - self.layout.compute_start_time(self.remaining_row_indices.start);
        let mut values_by_stream: Vec<(&str, Vec<f32>)> = Vec::new();
        for (row_index, row) in self.by_ref().enumerate() {
            let row = row?;
            if row_index == 0 {
                values_by_stream = row.values_by_stream;
            } else {
                for ((_, values), (_, row_values)) in values_by_stream.iter_mut().zip(row.values_by_stream) {
                    values.extend(row_values);
                }
            }
            on_progress(row_index + 1, row_count)?;
        }
        let corruption_messages = self.finish()?;
        let mut streams = Vec::new();
        for (stream_name, values) in values_by_stream {
            let dim = values.len() / row_count;
            streams.push((
                stream_name.to_owned(),
                Features::new(values, dim)
                    .expect("extract_row must return finite values, with the same dim in every row"),
            ));
        }
        Ok(Extracted { duration: duration_seconds, streams, damage: corruption_messages })
    }

    /// Decodes the remaining frames of the video, and returns descriptions of recoverable decoding errors.
    pub fn finish(self) -> Result<Vec<String>> {
        Ok(self.decoder.finish()?)
    }

    /// Decodes the frames in `required_range` that are not yet buffered.
    fn decode_frames(&mut self, required_range: Range<usize>) -> Result<()> {
        let crop_size = self.extractor.recipe.crop;
        for frame_index in self.stream_buffers.rgb_frames.advance_window(required_range) {
            for _ in self.next_frame_index..frame_index {
                self.decoder.read_frame()?;
            }
            let pixel_bytes =
                self.decoder.read_frame()?.expect("frame_index must be below layout.frame_count");
            let frame = ops::build_tensor([1, crop_size, crop_size, 3], &self.extractor.device, |values| {
                normalize_pixels(pixel_bytes, values);
            });
            self.stream_buffers.rgb_frames.append_frames(frame);
            self.next_frame_index = frame_index + 1;
        }
        Ok(())
    }

    fn extract_row(&mut self, row_index: usize) -> Result<FeatureRow> {
        let extractor = self.extractor;
        let span = self.layout.compute_span(row_index);
        let frame_count = self.layout.frame_count;
        let frame_indices = self.layout.compute_frame_indices(row_index);
        // The flow at the clip's last frame requires the following frame.
        let end_index = frame_count.min(frame_indices[frame_indices.len() - 1] + 2);
        self.decode_frames(frame_indices[0]..end_index)?;

        let stream_buffers = &mut self.stream_buffers;
        let clips = ops::run_on_device_thread(&extractor.device, || {
            stream_buffers.build_clips(
                &extractor.networks,
                extractor.recipe.flow_quantization,
                &frame_indices,
                frame_count,
            )
        });
        let mut values_by_stream = Vec::new();
        for StreamClip { stream_name, frames, encoder } in clips {
            if let Some(image_directory) = self.image_directory {
                let middle_frame = frames.clone().narrow(0, frame_indices.len() / 2, 1);
                write_frame_image(image_directory, stream_name, row_index, middle_frame)?;
            }
            let values =
                ops::copy_to_host(ops::run_on_device_thread(&extractor.device, || encoder.encode(frames)));
            let dim = values.len();
            let mut features = Features::new(values, dim).map_err(|cause| Error::InvalidFeatures {
                path: self.video.path().into(),
                stream_name,
                span,
                cause,
            })?;
            if let Some(pca) = &extractor.pca {
                features = pca.project_features(stream_name, &features)?;
            }
            values_by_stream.push((stream_name, features.values().to_vec()));
        }
        Ok(FeatureRow { span, values_by_stream })
    }
}

impl Iterator for FeatureRows<'_> {
    type Item = Result<FeatureRow>;

    fn next(&mut self) -> Option<Self::Item> {
        let row_index = self.remaining_row_indices.next()?;
        Some(self.extract_row(row_index).inspect_err(|_| self.remaining_row_indices = 0..0))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.remaining_row_indices.size_hint()
    }
}

impl ExactSizeIterator for FeatureRows<'_> {}
