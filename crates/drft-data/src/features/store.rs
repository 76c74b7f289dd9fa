use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use drft_base::Features;

use super::array::{ArrayDescriptor, ArrayOptions, FeatureShape, select_array};
use super::container::ArrayContainer;
use super::format::{FeatureFormat, has_feature_extension, open_container};
use crate::error::ErrorContext;
use crate::video_ids::VideoIdResolver;
use crate::{ErrorCause, Result};

/// The placeholder for the video id in a path pattern.
pub(crate) const ID_PLACEHOLDER: &str = "{id}";

/// The features of one stream for many videos, read on demand.
pub struct FeatureStore {
    path: PathBuf,
    options: ArrayOptions,
    storage: FeatureStorage,
    id_resolver: VideoIdResolver,
}

enum FeatureStorage {
    /// The files for each video id. More than one file for an id is an error when it is read.
    Files(BTreeMap<String, Vec<PathBuf>>),
    /// One file for all videos.
    Archive { container: Box<dyn ArrayContainer>, arrays_by_video_id: BTreeMap<String, Vec<ArrayDescriptor>> },
}

/// The location of one video's arrays.
pub(super) enum ArraySource<'a> {
    File(&'a Path),
    Archive {
        path: &'a Path,
        video_id: &'a str,
        container: &'a dyn ArrayContainer,
        arrays: &'a [ArrayDescriptor],
    },
}

impl FeatureStore {
    /// Opens `path`: a directory with one file per video, a path pattern that contains `{id}`, or one file
    /// with an array or a group per video.
    pub fn open(path: &Path, options: ArrayOptions) -> Result<Self> {
        let storage = if path.to_string_lossy().contains(ID_PLACEHOLDER) {
            scan_path_pattern(path)
        } else if path.is_dir() {
            scan_directory(path)
        } else {
            scan_archive(path)
        };
        Self::new(path, options, storage.with_path(path)?)
    }

    /// Opens `path` like [`open`](Self::open), except that a non-HDF5 file is treated as a single video.
    pub fn open_store_or_video_file(path: &Path, options: ArrayOptions) -> Result<Self> {
        if !path.is_file()
            || FeatureFormat::detect_file_format(path).with_path(path)? == Some(FeatureFormat::Hdf5)
        {
            return Self::open(path, options);
        }
        Self::new(path, options, FeatureStorage::Files([(get_file_stem(path), vec![path.into()])].into()))
    }

    fn new(path: &Path, options: ArrayOptions, storage: FeatureStorage) -> Result<Self> {
        let mut store = Self { path: path.into(), options, storage, id_resolver: VideoIdResolver::default() };
        if store.list_video_ids().is_empty() {
            return Err(ErrorCause::EmptyFeatureStore).with_path(path);
        }
        store.id_resolver = VideoIdResolver::new(store.list_video_ids());
        Ok(store)
    }

    /// Returns the directory, path pattern or file that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the stored video ids in sorted order.
    pub fn list_video_ids(&self) -> Vec<&str> {
        match &self.storage {
            FeatureStorage::Files(paths_by_video_id) => {
                paths_by_video_id.keys().map(String::as_str).collect()
            }
            FeatureStorage::Archive { arrays_by_video_id, .. } => {
                arrays_by_video_id.keys().map(String::as_str).collect()
            }
        }
    }

    /// Returns whether `video_id` matches a stored id, as defined by [`normalize_video_id`](crate::normalize_video_id).
    pub fn contains(&self, video_id: &str) -> bool {
        self.id_resolver.contains(video_id)
    }

    /// Returns the unique stored id that matches `video_id`.
    pub(crate) fn find_stored_id(&self, video_id: &str) -> Option<&String> {
        self.id_resolver.resolve_id(video_id, |video_id| match &self.storage {
            FeatureStorage::Files(paths_by_video_id) => {
                paths_by_video_id.get_key_value(video_id).map(|(video_id, _)| video_id)
            }
            FeatureStorage::Archive { arrays_by_video_id, .. } => {
                arrays_by_video_id.get_key_value(video_id).map(|(video_id, _)| video_id)
            }
        })
    }

    /// Returns the shape of the features of `video_id`, reading only headers.
    pub fn read_shape(&self, video_id: &str) -> Result<FeatureShape> {
        self.find_array_source(video_id)?
            .apply_operation_to_array(&self.options, |_, array| array.resolve_shape(&self.options))
    }

    /// Reads the features of `video_id`.
    pub fn read_video_features(&self, video_id: &str) -> Result<Features> {
        self.find_array_source(video_id)?.read_features(&self.options)
    }

    fn find_array_source<'a>(&'a self, video_id: &'a str) -> Result<ArraySource<'a>> {
        let array_source = match &self.storage {
            FeatureStorage::Files(paths_by_video_id) => {
                match self
                    .id_resolver
                    .resolve_id(video_id, |video_id| paths_by_video_id.get(video_id))
                    .map(Vec::as_slice)
                {
                    Some([path]) => Some(ArraySource::File(path)),
                    _ => None,
                }
            }
            FeatureStorage::Archive { container, arrays_by_video_id } => {
                let arrays =
                    self.id_resolver.resolve_id(video_id, |video_id| arrays_by_video_id.get(video_id));
                arrays.map(|arrays| ArraySource::Archive {
                    path: &self.path,
                    video_id,
                    container: container.as_ref(),
                    arrays,
                })
            }
        };
        match array_source {
            Some(array_source) => Ok(array_source),
            None if self.contains(video_id) => {
                Err(ErrorCause::AmbiguousVideo { video_id: video_id.into() }).with_path(&self.path)
            }
            None => Err(ErrorCause::VideoNotFound { video_id: video_id.into() }).with_path(&self.path),
        }
    }
}

impl ArraySource<'_> {
    /// Calls `operation` on the array that `options` selects, and adds the source's location to any error.
    fn apply_operation_to_array<T>(
        &self,
        options: &ArrayOptions,
        operation: impl Fn(&dyn ArrayContainer, &ArrayDescriptor) -> Result<T>,
    ) -> Result<T> {
        let apply_operation = |container: &dyn ArrayContainer, arrays: &[ArrayDescriptor]| -> Result<T> {
            operation(container, select_array(arrays, options.key.as_deref())?)
        };
        match *self {
            Self::File(path) => {
                let container = open_container(path).with_path(path)?;
                let mut arrays = container.list_arrays().with_path(path)?;
                arrays.sort_by(|left, right| left.name.cmp(&right.name));
                apply_operation(container.as_ref(), &arrays).with_path(path)
            }
            Self::Archive { path, video_id, container, arrays } => apply_operation(container, arrays)
                .with_location(format_args!("video {video_id}"))
                .with_path(path),
        }
    }

    pub fn read_features(&self, options: &ArrayOptions) -> Result<Features> {
        self.apply_operation_to_array(options, |container, array| {
            // Validate the header before allocating memory for the data.
            array.resolve_shape(options)?;
            array.decode_features(container.read_array(array)?, options)
        })
    }
}

fn get_file_stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Lists `directory`. `match_entry` maps an entry's name and path to a video id and a feature file path.
fn collect_feature_files(
    directory: &Path,
    match_entry: impl Fn(&str, PathBuf) -> Option<(String, PathBuf)>,
) -> Result<FeatureStorage> {
    let mut paths_by_video_id: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for entry in std::fs::read_dir(Path::new(".").join(directory))? {
        let file_name = entry?.file_name();
        // Skip hidden files: archives created on macOS contain a `._NAME` file for every file.
        if let Some(file_name) = file_name.to_str().filter(|file_name| !file_name.starts_with('.'))
            && let Some((video_id, path)) = match_entry(file_name, directory.join(file_name))
        {
            paths_by_video_id.entry(video_id).or_default().push(path);
        }
    }
    Ok(FeatureStorage::Files(paths_by_video_id))
}

fn scan_directory(directory: &Path) -> Result<FeatureStorage> {
    collect_feature_files(directory, |_, path| {
        has_feature_extension(&path).then(|| (get_file_stem(&path), path))
    })
}

fn scan_path_pattern(path_pattern: &Path) -> Result<FeatureStorage> {
    let has_placeholder = |path: &&Path| path.to_string_lossy().contains(ID_PLACEHOLDER);
    // The pattern up to and including its first component that contains the placeholder.
    let leading_pattern = path_pattern.ancestors().take_while(has_placeholder).last().unwrap_or(path_pattern);
    let pattern_component = leading_pattern.file_name().unwrap_or_default().to_string_lossy();
    let (prefix, suffix) = pattern_component.split_once(ID_PLACEHOLDER).unwrap_or_default();
    collect_feature_files(leading_pattern.parent().unwrap_or(Path::new("")), |file_name, _| {
        let video_id = file_name.strip_prefix(prefix)?.strip_suffix(suffix)?;
        let path = PathBuf::from(path_pattern.to_string_lossy().replace(ID_PLACEHOLDER, video_id));
        path.is_file().then(|| (video_id.into(), path))
    })
}

fn scan_archive(path: &Path) -> Result<FeatureStorage> {
    let container = open_container(path)?;
    let mut arrays_by_video_id: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for array in container.list_arrays()? {
        // A top-level scalar or non-float array is file metadata rather than a video.
        let is_float_array = array.dtype.is_some() && !array.shape.is_empty();
        if array.name.contains('/') || is_float_array || array.is_pickled_numpy {
            let video_id = array.name.split('/').next().unwrap_or_default().to_owned();
            arrays_by_video_id.entry(video_id).or_insert_with(|| Vec::with_capacity(1)).push(array);
        }
    }
    Ok(FeatureStorage::Archive { container, arrays_by_video_id })
}
