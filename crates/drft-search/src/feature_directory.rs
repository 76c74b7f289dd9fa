//! A directory of extracted features, which supports concurrent writer processes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drft_base::{Recipe, write_atomically};
use drft_data::{ArrayOptions, normalize_video_id, read_features, read_recipe, write_npy, write_recipe};
use drft_video::Extracted;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{DirectoryConflict, Error, Result};
use crate::event::{Observer, ProgressEvent};
use crate::video_ids::get_video_id;

const RECORDS_DIRECTORY_NAME: &str = "videos";
const DURATIONS_FILE_NAME: &str = "durations.json";
const MANIFEST_FILE_NAME: &str = "dataset.toml";
/// Terminates each video id in the lock file. File names cannot contain NUL.
const ID_TERMINATOR: char = '\0';
/// The wait time after which `ProgressEvent::WaitingForLock` is sent. It exceeds the time to write one video.
const LOCK_REPORT_DELAY: Duration = Duration::from_secs(2);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A directory with `STREAM/ID.npy` for each stream and video, `videos/ID.json` for each complete video,
/// `recipe.json`, `durations.json` and `dataset.toml`.
pub struct FeatureFolder {
    directory: PathBuf,
    recipe: Recipe,
    id_log: VideoIdLog,
}

/// The video ids in use. Each process appends the ids that it assigns to the lock file, so that other processes
/// need not list the directory for every video.
#[derive(Default)]
struct VideoIdLog {
    ids_by_normalized_id: HashMap<String, String>,
    /// The number of bytes of the lock file that have been read.
    read_byte_count: u64,
}

impl VideoIdLog {
    fn add_id(&mut self, video_id: &str) {
        self.ids_by_normalized_id.insert(normalize_video_id(video_id), video_id.into());
    }

    /// Adds the ids after `read_byte_count` in `lock_file`, and leaves the file positioned at its end.
    fn read_new_ids(&mut self, lock_file: &mut File) -> io::Result<()> {
        let mut appended_bytes = Vec::new();
        lock_file.seek(SeekFrom::Start(self.read_byte_count))?;
        self.read_byte_count += lock_file.read_to_end(&mut appended_bytes)? as u64;
        String::from_utf8_lossy(&appended_bytes)
            .split_terminator(ID_TERMINATOR)
            .for_each(|video_id| self.add_id(video_id));
        Ok(())
    }
}

/// The content of `videos/ID.json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct VideoRecord {
    #[serde(rename = "duration")]
    duration_seconds: f64,
    /// The hash of the video's content.
    pub fingerprint: String,
    /// The video's absolute path.
    #[serde(default, rename = "source")]
    pub source_path: Option<String>,
    /// The size in bytes of each stream's file.
    #[serde(default, rename = "bytes")]
    file_sizes_by_stream: BTreeMap<String, u64>,
}

/// One video's features, content hash and source path.
pub(crate) struct VideoExport<'a> {
    pub features: &'a Extracted,
    pub fingerprint: &'a str,
    pub source_path: Option<String>,
}

impl FeatureFolder {
    /// Opens or creates `directory` for a pinned `recipe`. Fails if it contains features of another recipe.
    pub fn open(directory: &Path, recipe: &Recipe) -> Result<Self> {
        Self::open_with_observer(directory, recipe, &mut |_| {})
    }

    pub(crate) fn open_with_observer(
        directory: &Path,
        recipe: &Recipe,
        observer: Observer<'_>,
    ) -> Result<Self> {
        let mut feature_directory = Self::new(directory, recipe);
        let lock_file = feature_directory.acquire_lock(observer)?;
        let stored_recipe = read_recipe(directory)?;
        let conflict = match &stored_recipe {
            Some(stored_recipe) => find_recipe_conflict(stored_recipe, recipe),
            None => {
                feature_directory.find_unmanaged_file().map(|path| DirectoryConflict::UnmanagedFile { path })
            }
        };
        if let Some(conflict) = conflict {
            return Err(Error::DirectoryInUse { directory: directory.into(), conflict });
        }
        if stored_recipe.is_none() {
            write_recipe(directory, recipe)?;
        }
        for subdirectory_name in recipe.streams.iter().map(String::as_str).chain([RECORDS_DIRECTORY_NAME]) {
            std::fs::create_dir_all(directory.join(subdirectory_name)).map_err(Error::from_io(directory))?;
        }
        feature_directory.id_log.read_byte_count =
            lock_file.metadata().map_err(Error::from_io(directory))?.len();
        for video_id in feature_directory.list_video_ids()? {
            feature_directory.id_log.add_id(&video_id);
        }
        Ok(feature_directory)
    }

    fn new(directory: &Path, recipe: &Recipe) -> Self {
        Self { directory: directory.into(), recipe: recipe.clone(), id_log: VideoIdLog::default() }
    }

    /// Opens `directory` without writing. Returns `None` unless it has the streams of `recipe`, with the same settings.
    pub(crate) fn open_read_only(directory: &Path, recipe: &Recipe) -> Option<Self> {
        let stored_recipe = read_recipe(directory).ok()??.select_streams(&recipe.streams)?;
        let is_compatible = recipe.describe_mismatch(&stored_recipe).is_none();
        is_compatible.then(|| Self::new(directory, recipe))
    }

    /// Returns the path of an existing file that extraction could overwrite.
    fn find_unmanaged_file(&self) -> Option<PathBuf> {
        let list_file_paths = |directory_name: &str| {
            std::fs::read_dir(self.directory.join(directory_name))
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
        };
        let stream_paths = self.recipe.streams.iter().flat_map(|stream_name| list_file_paths(stream_name));
        let record_paths = list_file_paths(RECORDS_DIRECTORY_NAME)
            .filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        let durations_path = Some(self.directory.join(DURATIONS_FILE_NAME)).filter(|path| path.exists());
        stream_paths.chain(record_paths).chain(durations_path).next()
    }

    fn acquire_lock(&self, observer: Observer<'_>) -> Result<File> {
        let mut open_and_lock_file = || {
            std::fs::create_dir_all(&self.directory)?;
            let lock_path = self.directory.join(".lock");
            let lock_file =
                File::options().read(true).write(true).create(true).truncate(false).open(lock_path)?;
            let start_time = Instant::now();
            while start_time.elapsed() < LOCK_REPORT_DELAY {
                match lock_file.try_lock() {
                    Ok(()) => return Ok(lock_file),
                    Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL_INTERVAL),
                    Err(TryLockError::Error(error)) => return Err(error),
                }
            }
            observer(ProgressEvent::WaitingForLock { path: &self.directory });
            lock_file.lock().map(|()| lock_file)
        };
        open_and_lock_file().map_err(Error::from_io(&self.directory))
    }

    fn get_stream_path(&self, stream_name: &str, video_id: &str) -> PathBuf {
        self.directory.join(stream_name).join(format!("{video_id}.npy"))
    }

    pub(crate) fn get_record_path(&self, video_id: &str) -> PathBuf {
        self.directory.join(RECORDS_DIRECTORY_NAME).join(format!("{video_id}.json"))
    }

    /// Returns the record of the video `video_id`, or `None` if the record or a stream is missing or truncated.
    pub(crate) fn read_record(&self, video_id: &str) -> Option<VideoRecord> {
        let record: VideoRecord =
            serde_json::from_slice(&std::fs::read(self.get_record_path(video_id)).ok()?).ok()?;
        let is_complete = |stream_name: &String| {
            let stream_path = self.get_stream_path(stream_name, video_id);
            match record.file_sizes_by_stream.get(stream_name) {
                Some(&expected_size) => {
                    stream_path.metadata().is_ok_and(|metadata| metadata.len() == expected_size)
                }
                None => read_features(&stream_path, &ArrayOptions::default()).is_ok(),
            }
        };
        self.recipe.streams.iter().all(is_complete).then_some(record)
    }

    fn list_video_ids(&self) -> Result<impl Iterator<Item = String> + use<>> {
        let entries = std::fs::read_dir(self.directory.join(RECORDS_DIRECTORY_NAME))
            .map_err(Error::from_io(&self.directory))?;
        Ok(entries.flatten().map(|entry| get_video_id(&entry.path())))
    }

    /// Returns the id and record of each complete video.
    pub(crate) fn list_records(&self) -> Result<impl Iterator<Item = (String, VideoRecord)>> {
        Ok(self
            .list_video_ids()?
            .filter_map(|video_id| self.read_record(&video_id).map(|record| (video_id, record))))
    }

    /// Returns the content hash of each complete video, by id.
    pub fn list_content_hashes(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.list_records()?.map(|(video_id, record)| (video_id, record.fingerprint)).collect())
    }

    /// Reads the features of the video `video_id`. Returns `None` if they are incomplete.
    pub fn read_video_features(&self, video_id: &str) -> Result<Option<Extracted>> {
        let Some(record) = self.read_record(video_id) else { return Ok(None) };
        let mut streams = Vec::new();
        for stream_name in &self.recipe.streams {
            let features =
                read_features(&self.get_stream_path(stream_name, video_id), &ArrayOptions::default())?;
            streams.push((stream_name.clone(), features));
        }
        Ok(Some(Extracted { duration: record.duration_seconds, damage: Vec::new(), streams }))
    }

    /// Writes `features` as the video `video_id`, whose content hash is `fingerprint`. The video is complete only
    /// after all its streams are written.
    pub fn write_video_features(
        &self,
        video_id: &str,
        fingerprint: &str,
        features: &Extracted,
    ) -> Result<()> {
        self.write_video(video_id, VideoExport { features, fingerprint, source_path: None })
    }

    pub(crate) fn write_video(&self, video_id: &str, video_export: VideoExport<'_>) -> Result<()> {
        let mut file_sizes_by_stream = BTreeMap::new();
        for (stream_name, features) in &video_export.features.streams {
            let stream_path = self.get_stream_path(stream_name, video_id);
            write_npy(&stream_path, features)?;
            file_sizes_by_stream.insert(
                stream_name.clone(),
                stream_path.metadata().map_err(Error::from_io(&stream_path))?.len(),
            );
        }
        let record = VideoRecord {
            duration_seconds: video_export.features.duration,
            fingerprint: video_export.fingerprint.into(),
            source_path: video_export.source_path,
            file_sizes_by_stream,
        };
        write_text_file(&self.get_record_path(video_id), json!(record))
    }

    /// Writes `video_export` under the first of `candidate_ids` that no video with different content has. Returns
    /// that id, or `None` if all are in use. Holds the lock, so that concurrent processes cannot select the same
    /// id.
    pub(crate) fn insert_video(
        &mut self,
        candidate_ids: &[String],
        video_export: VideoExport<'_>,
        observer: Observer<'_>,
    ) -> Result<Option<String>> {
        let mut lock_file = self.acquire_lock(observer)?;
        self.id_log.read_new_ids(&mut lock_file).map_err(Error::from_io(&self.directory))?;
        let stored_ids = &self.id_log.ids_by_normalized_id;
        let resolve_id = |candidate_id: &String| match stored_ids.get(&normalize_video_id(candidate_id)) {
            Some(stored_id) => {
                let record = self.read_record(stored_id);
                record
                    .is_none_or(|record| record.fingerprint == video_export.fingerprint)
                    .then(|| stored_id.clone())
            }
            None => Some(candidate_id.clone()),
        };
        let Some(video_id) = candidate_ids.iter().find_map(resolve_id) else { return Ok(None) };
        write!(lock_file, "{video_id}{ID_TERMINATOR}").map_err(Error::from_io(&self.directory))?;
        self.write_video(&video_id, video_export)?;
        Ok(Some(video_id))
    }

    /// Writes `durations.json`, and `dataset.toml` if it does not exist. The directory is then a dataset, except for
    /// the missing `labels.csv`.
    pub fn write_manifest(&self, observer: Observer<'_>) -> Result<()> {
        let _lock_file = self.acquire_lock(observer)?;
        let durations_by_id: BTreeMap<_, _> = self
            .list_records()?
            .map(|(video_id, record)| (video_id, json!({"duration": record.duration_seconds})))
            .collect();
        write_text_file(
            &self.directory.join(DURATIONS_FILE_NAME),
            format!("{:#}", json!({"database": durations_by_id})),
        )?;
        let manifest_path = self.directory.join(MANIFEST_FILE_NAME);
        if manifest_path.exists() {
            return Ok(());
        }
        let feature_table_entries: String = self
            .recipe
            .streams
            .iter()
            .map(|stream_name| format!("\n{stream_name} = \"{stream_name}\""))
            .collect();
        let manifest_text = format!(
            "metadata = \"{DURATIONS_FILE_NAME}\"\n\n[splits]\n\
             # A table with the columns video, start, end and query. An optional split column assigns rows to val or test.\n\
             train = \"labels.csv\"\n\n[features]{feature_table_entries}"
        );
        write_text_file(&manifest_path, manifest_text)
    }
}

fn find_recipe_conflict(stored_recipe: &Recipe, requested_recipe: &Recipe) -> Option<DirectoryConflict> {
    if BTreeSet::from_iter(&stored_recipe.streams) != BTreeSet::from_iter(&requested_recipe.streams) {
        return Some(DirectoryConflict::StreamMismatch {
            actual_stream_names: stored_recipe.streams.clone(),
            expected_stream_names: requested_recipe.streams.clone(),
        });
    }
    requested_recipe
        .describe_mismatch(stored_recipe)
        .map(|mismatch_description| DirectoryConflict::RecipeMismatch { mismatch_description })
}

fn write_text_file(path: &Path, content: impl std::fmt::Display) -> Result<()> {
    write_atomically(path, |writer| writeln!(writer, "{content}")).map_err(Error::from_io(path))
}
