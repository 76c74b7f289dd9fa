//! Exports a recipe's features from the index to a directory, for training.

mod attach;
mod fingerprint;
mod reduce;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drft_base::{CancellationToken, Recipe};
use drft_core::Device;
use drft_data::normalize_video_id;
use drft_index::{Index, IndexEntry};
use drft_video::{Extracted, WeightFiles};

pub use self::attach::attach_recipe;
use self::fingerprint::matches_fingerprint;
pub use self::reduce::reduce;
use crate::discovery::{discover_videos, report_unreadable_directories};
use crate::error::{Error, Result};
use crate::event::{Observer, ProgressEvent};
use crate::feature_directory::{FeatureFolder, VideoExport, VideoRecord};
use crate::options::Shard;
use crate::scheduler::{IndexingOutcome, IndexingScheduler};
use crate::tracks::recipe::RecipeExtractor;
use crate::tracks::{Track, get_float_dtype_name};
use crate::video_ids::{list_candidate_ids, list_unique_ids, resolve_source_path};

/// The settings for extracting features into a [`FeatureFolder`].
#[derive(Clone, Debug)]
pub struct Extraction {
    /// The recipe, which must have been pinned by [`WeightFiles::pin`].
    pub recipe: Recipe,
    /// The sources of the recipe's weights, and the cache directory that stores the index.
    pub weight_files: WeightFiles,
    /// The compute device.
    pub device: Device,
    /// The subset of the videos to extract.
    pub shard: Shard,
    /// If set, every video is extracted again, and the networks' input images are written to a subdirectory of this
    /// directory for each video.
    pub image_directory: Option<PathBuf>,
    /// The token that cancels the extraction from another thread. A later run resumes it.
    pub cancellation_token: CancellationToken,
}

/// A video to export.
struct ExportJob<'a> {
    video_path: &'a Path,
    /// The candidate ids of the video, in order of preference.
    candidate_ids: Vec<String>,
    /// The id under which the output directory already has this content.
    stored_id: Option<String>,
}

/// The records that an output directory had when the export started.
struct StoredVideoRecords {
    /// Each video's id and record, by its normalized id.
    records_by_id: HashMap<String, (String, VideoRecord)>,
}

impl StoredVideoRecords {
    /// Returns the first candidate id of `video_path` whose record satisfies `predicate`.
    fn find_stored_id(&self, video_path: &Path, predicate: impl Fn(&VideoRecord) -> bool) -> Option<String> {
        let candidate_ids = list_candidate_ids(video_path);
        let mut candidate_records =
            candidate_ids.iter().filter_map(|video_id| self.records_by_id.get(&normalize_video_id(video_id)));
        candidate_records.find(|(_, record)| predicate(record)).map(|(video_id, _)| video_id.clone())
    }
}

/// One run of an [`Extraction`].
struct FeatureExporter<'a> {
    recipe: &'a Recipe,
    track: &'a Track,
    feature_directory: FeatureFolder,
    output_directory: &'a Path,
    error_messages: Vec<String>,
}

impl Extraction {
    /// Indexes the videos in `root_paths` that are missing from `output_directory`, and exports their features to
    /// it. Returns the error message of each video that failed.
    pub fn run(
        &self,
        root_paths: &[PathBuf],
        output_directory: &Path,
        observer: Observer<'_>,
    ) -> Result<Vec<String>> {
        let listing = discover_videos(root_paths, observer)?;
        let index = Index::open(self.weight_files.cache_directory.as_deref())?;
        let extractor = RecipeExtractor::new(&self.recipe, &self.weight_files, &self.device, &index);
        let track = Track::open(&index, Arc::new(extractor))?;
        // Invalid weights must fail before the output directory is assigned to this recipe.
        track.extractor.load_networks(observer)?;
        let feature_directory = FeatureFolder::open_with_observer(output_directory, &self.recipe, observer)?;
        if get_float_dtype_name(&self.device) == "f32" {
            index.register_feature_directory(output_directory)?;
        }
        let records_by_id = feature_directory
            .list_records()?
            .map(|(video_id, record)| (normalize_video_id(&video_id), (video_id, record)))
            .collect();
        let stored_records = StoredVideoRecords { records_by_id };

        let mut jobs = Vec::new();
        let mut stored_video_count = 0;
        for (video_path, candidate_ids) in
            self.shard.select_items(listing.video_paths.iter().zip(list_unique_ids(&listing.video_paths)))
        {
            let stored_id = stored_records.find_stored_id(video_path, |record| {
                matches_fingerprint(&index, video_path, &record.fingerprint)
            });
            if stored_id.is_some() && self.image_directory.is_none() {
                stored_video_count += 1;
            } else {
                jobs.push(ExportJob { video_path, candidate_ids, stored_id });
            }
        }
        let error_messages = report_unreadable_directories(&listing, observer);
        let mut exporter = FeatureExporter {
            recipe: &self.recipe,
            track: &track,
            feature_directory,
            output_directory,
            error_messages,
        };
        observer(ProgressEvent::IndexingPlanned { pending_video_count: jobs.len(), stored_video_count });
        jobs.retain(|job| exporter.check_not_replaced(job, &stored_records, observer));

        let pending_paths: Vec<_> = jobs.iter().map(|job| job.video_path).collect();
        IndexingScheduler::new(&index, std::slice::from_ref(&track), &self.cancellation_token)
            .with_image_directory(self.image_directory.as_deref(), &listing.video_paths)
            .index_videos(&pending_paths, observer, &mut |job_index, outcome, observer| {
                let job = &jobs[job_index];
                match outcome.and_then(|outcome| exporter.export_video(job, outcome, observer)) {
                    Err(error) if error.is_specific_to(job.video_path) => {
                        exporter.record_failure(&error, observer)
                    }
                    result => result?,
                }
                Ok(())
            })?;
        exporter.feature_directory.write_manifest(observer)?;
        Ok(exporter.error_messages)
    }
}

impl FeatureExporter<'_> {
    fn record_failure(&mut self, error: &Error, observer: Observer<'_>) {
        observer(ProgressEvent::VideoFailed(error));
        self.error_messages.push(error.to_string());
    }

    /// Records a failure and returns false if different content was exported from `job.video_path`. Existing labels may
    /// refer to that content, so it is not overwritten.
    fn check_not_replaced(
        &mut self,
        job: &ExportJob<'_>,
        stored_records: &StoredVideoRecords,
        observer: Observer<'_>,
    ) -> bool {
        let source_path = resolve_source_path(job.video_path);
        let has_same_source = |record: &VideoRecord| {
            record.source_path.as_ref().is_none_or(|stored_path| *stored_path == source_path)
        };
        let Some(video_id) = stored_records
            .find_stored_id(job.video_path, has_same_source)
            .filter(|_| job.stored_id.is_none())
        else {
            return true;
        };
        let record_path = self.feature_directory.get_record_path(&video_id);
        self.record_failure(
            &Error::VideoReplaced { video_path: job.video_path.into(), video_id, record_path },
            observer,
        );
        false
    }

    fn export_video(
        &mut self,
        job: &ExportJob<'_>,
        outcome: IndexingOutcome,
        observer: Observer<'_>,
    ) -> Result<()> {
        let entry_path = self.track.store.get_entry_path(&outcome.video.content_hash);
        let mut entry_buffer = Vec::new();
        let entry = IndexEntry::read(&entry_path, &mut entry_buffer)?;
        let mut streams = Vec::new();
        for stream_name in &self.recipe.streams {
            streams.push((stream_name.clone(), entry.read_features(stream_name)?));
        }
        let row_count = streams.first().map(|(_, features)| features.rows());
        let features =
            Extracted { duration: outcome.video.duration, streams, damage: outcome.corruption_messages };
        let video_export = VideoExport {
            features: &features,
            fingerprint: &outcome.video.content_hash,
            source_path: Some(resolve_source_path(job.video_path)),
        };
        let video_id = match &job.stored_id {
            Some(video_id) => {
                self.feature_directory.write_video(video_id, video_export)?;
                video_id.clone()
            }
            None => self
                .feature_directory
                .insert_video(&job.candidate_ids, video_export, observer)?
                .ok_or_else(|| Error::VideoIdInUse {
                    video_path: job.video_path.into(),
                    video_id: job.candidate_ids[0].clone(),
                    output_directory: self.output_directory.into(),
                })?,
        };
        observer(ProgressEvent::VideoFinished {
            video_name: &video_id,
            duration: features.duration,
            row_count,
            corruption_messages: &features.damage,
        });
        Ok(())
    }
}
