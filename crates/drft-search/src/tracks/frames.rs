//! The frame track: one SigLIP embedding and thumbnail for each segment of about a second.
//!
//! On a fixed camera, a row also has the embedding of the region that changed.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, sync_channel};

use drft_core::Device;
use drft_index::{EmbeddingColumns, IndexEntry, QuantizedEmbeddings, TrackTable};
use drft_media::{
    FrameGroup, SAMPLER_VERSION, Sampler, VideoFile, deduplicate_frames, encode_thumbnail, extract_regions,
};
use drft_nn::ComputePrecision;
use drft_video::SiglipFiles;
use drft_video::siglip::{ImageTower, Siglip, l2_normalize};
use rayon::prelude::*;
use serde_json::json;

use super::{ExtractionRequest, RowSink, TrackExtractor, get_float_dtype_name};
use crate::error::{Error, Result};
use crate::event::Observer;

/// The name of the column with the end time of each row, in seconds.
const END_TIME_COLUMN: &str = "ends";
/// The name of the column with, for each row, the minimum cosine distance between the `NOVELTY_WINDOW_ROW_COUNT` rows
/// before it and the `NOVELTY_WINDOW_ROW_COUNT` rows that start with it.
/// The distance is high at the start of a scene, and low at a cut between recurring shots.
const NOVELTY_COLUMN: &str = "novelty";
const NOVELTY_WINDOW_ROW_COUNT: usize = 16;
/// The columns with the embedding of each row's changed region. A row without a region repeats its frame embedding,
/// and an entry without regions omits the columns.
const REGION_COLUMNS: EmbeddingColumns =
    EmbeddingColumns { vector_column_name: "region_vectors", scale_column_name: "region_scales" };
/// The minimum row count at which an incomplete batch is embedded, so that static videos are also checkpointed.
const FLUSH_ROW_COUNT: usize = 16;
const BATCH_SIZE_PER_CPU_THREAD: usize = 4;
const GPU_BATCH_SIZE: usize = 32;

pub struct FrameExtractor {
    pub siglip: Siglip,
    pub siglip_files: SiglipFiles,
    device: Device,
    precision: ComputePrecision,
    image_tower: OnceLock<ImageTower>,
}

/// A frame group with its embeddings and JPEG thumbnail.
struct EmbeddedFrameGroup {
    group: FrameGroup,
    embedding: Vec<f32>,
    region_embedding: Option<Vec<f32>>,
    thumbnail: Vec<u8>,
}

impl FrameExtractor {
    /// Opens the checkpoint `siglip_files` without loading the image tower.
    /// On a CPU, the tower runs in int8 unless `should_embed_in_f32`.
    pub fn open(siglip_files: SiglipFiles, device: &Device, should_embed_in_f32: bool) -> Result<Self> {
        Ok(Self {
            siglip: Siglip::open(&siglip_files.directory)?,
            siglip_files,
            device: device.clone(),
            precision: if should_embed_in_f32 {
                ComputePrecision::Float
            } else {
                ComputePrecision::Int8.resolve_for_device(device)
            },
            image_tower: OnceLock::new(),
        })
    }

    fn get_dtype_name(&self) -> &'static str {
        if self.precision == ComputePrecision::Int8 { "int8" } else { get_float_dtype_name(&self.device) }
    }

    fn get_or_load_image_tower(&self) -> Result<&ImageTower> {
        if let Some(image_tower) = self.image_tower.get() {
            return Ok(image_tower);
        }
        let image_tower = self.siglip.load_image_tower(&self.device, self.precision)?;
        Ok(self.image_tower.get_or_init(|| image_tower))
    }

    /// Embeds the file at `image_path`, which may have any format that ffmpeg decodes.
    pub fn embed_image(&self, image_path: &Path) -> Result<Vec<f32>> {
        let image_file = VideoFile::open(image_path)?;
        let mut sampler = Sampler::new(&image_file, self.siglip.image_size(), 0.0)?;
        let sample = sampler.next().expect("Sampler yields at least one sample or error")?;
        Ok(self.get_or_load_image_tower()?.embed_images(&[sample.pixels]).swap_remove(0))
    }

    fn embed_groups(&self, groups: Vec<FrameGroup>, video: &VideoFile) -> Result<Vec<EmbeddedFrameGroup>> {
        let images: Vec<&Vec<u8>> = groups
            .iter()
            .map(|group| &group.pixels)
            .chain(groups.iter().filter_map(|group| group.region_pixels.as_ref()))
            .collect();
        let mut embeddings = self.get_or_load_image_tower()?.embed_images(&images);
        let mut region_embeddings = embeddings.split_off(groups.len()).into_iter();
        let region_embeddings_by_group: Vec<Option<Vec<f32>>> = groups
            .iter()
            .map(|group| group.region_pixels.as_ref().and_then(|_| region_embeddings.next()))
            .collect();
        let add_thumbnail = |group: FrameGroup, embedding: Vec<f32>, region_embedding: Option<Vec<f32>>| {
            if !embedding.iter().chain(region_embedding.iter().flatten()).all(|value| value.is_finite()) {
                return Err(Error::NonFiniteEmbedding {
                    video_path: video.path().into(),
                    time_seconds: group.end_times[0],
                });
            }
            let thumbnail =
                encode_thumbnail(&group.pixels, self.siglip.image_size(), video.stream().aspect_ratio);
            Ok(EmbeddedFrameGroup { group, embedding, region_embedding, thumbnail })
        };
        groups
            .into_par_iter()
            .zip(embeddings)
            .zip(region_embeddings_by_group)
            .map(|((group, embedding), region_embedding)| add_thumbnail(group, embedding, region_embedding))
            .collect()
    }
}

impl TrackExtractor for FrameExtractor {
    fn describe_track(&self) -> String {
        format!("{} in {}", self.siglip_files.name, self.get_dtype_name())
    }

    fn create_store_key(&self) -> serde_json::Value {
        json!({"siglip": self.siglip_files.weights_digest, "config": self.siglip.serialize_config(), "arithmetic": self.get_dtype_name()})
    }

    fn get_version(&self) -> u32 {
        SAMPLER_VERSION
    }

    fn load_networks(&self, _observer: Observer<'_>) -> Result<()> {
        self.get_or_load_image_tower().map(drop)
    }

    /// Decodes on a second thread, which runs up to one batch ahead of the image tower.
    fn extract_rows(&self, request: &ExtractionRequest<'_>, sink: RowSink<'_>) -> Result<Vec<String>> {
        let batch_size = if drft_nn::ops::is_cpu(&self.device) {
            BATCH_SIZE_PER_CPU_THREAD * rayon::current_num_threads()
        } else {
            GPU_BATCH_SIZE
        };
        let image_size = self.siglip.image_size();
        let video = request.video;
        let mut sampler = Sampler::new(video, image_size, request.start_time)?;
        let frame_rate = sampler.frame_rate();
        std::thread::scope(|scope| {
            let (sender, receiver) = sync_channel(batch_size);
            let decoder_thread = scope.spawn(move || {
                let is_complete = extract_regions(
                    deduplicate_frames(&mut sampler, image_size),
                    video,
                    frame_rate,
                    image_size,
                )
                .all(|group| sender.send(group).is_ok());
                if is_complete { sampler.finish() } else { Ok(Vec::new()) }
            });
            let mut pending_groups = Vec::new();
            while let Some(groups) = receive_batch(&receiver, batch_size)? {
                pending_groups.extend(self.embed_groups(groups, video)?);
                let ready_group_count = count_ready_groups(&pending_groups);
                // If no group is ready, `sink` reports the progress up to the last embedded group.
                let reported_group_count =
                    if ready_group_count > 0 { ready_group_count } else { pending_groups.len() };
                let end_time = pending_groups[reported_group_count - 1].group.get_end_time();
                sink(create_row_table(&pending_groups, ready_group_count), end_time)?;
                pending_groups.drain(..ready_group_count);
            }
            Ok(decoder_thread
                .join()
                .unwrap_or_else(|panic_payload| std::panic::resume_unwind(panic_payload))?)
        })
    }

    fn finalize_table(&self, table: &mut TrackTable) {
        let frame_embeddings = QuantizedEmbeddings::from_table(table);
        if QuantizedEmbeddings::from_table_columns(table, REGION_COLUMNS) == frame_embeddings {
            table.remove_column(REGION_COLUMNS.vector_column_name);
            table.remove_column(REGION_COLUMNS.scale_column_name);
        }
        table.push_column_rows(NOVELTY_COLUMN, 1, &compute_novelty(&frame_embeddings));
    }
}

/// Returns groups with about `batch_size` images, counting frames and regions, or `None` at the end of the video.
fn receive_batch(
    receiver: &Receiver<drft_media::Result<FrameGroup>>,
    batch_size: usize,
) -> Result<Option<Vec<FrameGroup>>> {
    let mut groups: Vec<FrameGroup> = Vec::new();
    let mut image_count = 0;
    let mut row_count = 0;
    while image_count < batch_size
        && (row_count < batch_size.max(FLUSH_ROW_COUNT)
            || groups.last().is_some_and(|group| group.is_window_continued))
        && let Ok(group) = receiver.recv()
    {
        let group = group?;
        image_count += 1 + usize::from(group.region_pixels.is_some());
        row_count += group.end_times.len();
        groups.push(group);
    }
    Ok((!groups.is_empty()).then_some(groups))
}

/// Returns the number of leading `groups` whose rows can be passed to the sink. An interpolated group needs the next
/// group's embedding, and the rows of a fixed-camera window are passed together.
fn count_ready_groups(groups: &[EmbeddedFrameGroup]) -> usize {
    let is_last_interpolated = groups.last().is_some_and(|last_group| last_group.group.is_interpolated());
    groups[..groups.len() - usize::from(is_last_interpolated)]
        .iter()
        .rposition(|embedded_group| !embedded_group.group.is_window_continued)
        .map_or(0, |group_index| group_index + 1)
}

/// Returns the rows of the first `group_count` of `groups`.
fn create_row_table(groups: &[EmbeddedFrameGroup], group_count: usize) -> TrackTable {
    let mut table = TrackTable::default();
    let mut push_row =
        |embedding: &[f32], region_embedding: Option<&[f32]>, end_time: f64, thumbnail: &[u8]| {
            table.push_embedding(embedding);
            table.push_embedding_to_columns(REGION_COLUMNS, region_embedding.unwrap_or(embedding));
            table.push_column_rows(END_TIME_COLUMN, 1, &[end_time]);
            table.push_thumbnail(thumbnail);
        };
    for (group_index, EmbeddedFrameGroup { group, embedding, region_embedding, thumbnail }) in
        groups[..group_count].iter().enumerate()
    {
        push_row(embedding, region_embedding.as_deref(), group.end_times[0], thumbnail);
        let interpolated_embedding = group.is_interpolated().then(|| {
            let channel_sums = embedding
                .iter()
                .zip(&groups[group_index + 1].embedding)
                .map(|(current_value, next_value)| current_value + next_value);
            l2_normalize(&channel_sums.collect::<Vec<_>>())
        });
        for &end_time in &group.end_times[1..] {
            push_row(
                interpolated_embedding.as_ref().unwrap_or(embedding),
                region_embedding.as_deref(),
                end_time,
                &[],
            );
        }
    }
    table
}

/// Returns the values of the novelty column for `embeddings`.
pub fn compute_novelty(embeddings: &QuantizedEmbeddings<'_>) -> Vec<f32> {
    let row_count = embeddings.row_count();
    let mut max_cosines = vec![f32::MIN; row_count];
    for row_index in 0..row_count {
        let later_row_range = row_index + 1..row_count.min(row_index + 2 * NOVELTY_WINDOW_ROW_COUNT);
        let cosines =
            embeddings.score_rows(&embeddings.convert_row_to_query(row_index), later_row_range.clone());
        for (later_row_index, cosine) in later_row_range.zip(cosines) {
            // The boundaries whose windows contain both rows.
            let first_boundary_index =
                (row_index + 1).max((later_row_index + 1).saturating_sub(NOVELTY_WINDOW_ROW_COUNT));
            let last_boundary_index = later_row_index.min(row_index + NOVELTY_WINDOW_ROW_COUNT);
            for max_cosine in &mut max_cosines[first_boundary_index..=last_boundary_index] {
                *max_cosine = max_cosine.max(cosine);
            }
        }
    }
    max_cosines.iter().map(|cosine| 1.0 - cosine.clamp(0.0, 1.0)).collect()
}

pub fn read_novelty(entry: &IndexEntry<'_>) -> Result<Vec<f32>> {
    Ok(entry.read_column(NOVELTY_COLUMN, 1)?)
}

/// Returns the embedding of each row's changed region, with `dim` channels, or `None` if `entry` has no regions.
/// A row without a region has its frame embedding.
pub fn read_region_embeddings<'a>(
    entry: &IndexEntry<'a>,
    dim: usize,
) -> Result<Option<QuantizedEmbeddings<'a>>> {
    if !entry.has_column(REGION_COLUMNS.vector_column_name) {
        return Ok(None);
    }
    Ok(Some(QuantizedEmbeddings::from_entry_columns(entry, REGION_COLUMNS, dim)?))
}

/// Returns the start time of each row, followed by the end time of the last row.
pub fn read_boundary_times(entry: &IndexEntry<'_>) -> Result<Vec<f64>> {
    Ok([vec![0.0], entry.read_column(END_TIME_COLUMN, 1)?].concat())
}

/// Returns the thumbnail of the row nearest to `time_seconds`, or `None` if `entry` has no valid thumbnail for it.
pub fn read_thumbnail(entry: &IndexEntry<'_>, time_seconds: f64) -> Option<Vec<u8>> {
    let end_times: Vec<f64> = entry.read_column(END_TIME_COLUMN, 1).ok()?;
    let row_index = end_times.partition_point(|&end_time| end_time <= time_seconds).min(end_times.len() - 1);
    entry.read_thumbnail(row_index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn novelty_is_high_at_a_new_scene_and_low_between_recurring_shots() {
        let shot_ids = [0, 0, 1, 1, 0, 0, 1, 2, 2, 2];
        let one_hot_vectors =
            shot_ids.map(|shot_id| [0, 1, 2].map(|channel_index| f32::from(channel_index == shot_id)));
        let novelty_scores = compute_novelty(&QuantizedEmbeddings::from_vectors(&one_hot_vectors));
        let rounded_novelty: Vec<_> = novelty_scores.iter().map(|value| value.round()).collect();
        assert_eq!(rounded_novelty, [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0]);
    }
}
