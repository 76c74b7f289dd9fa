//! Finds the video files in directory trees.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use crate::error::{Error, Result};

#[rustfmt::skip]
const VIDEO_EXTENSIONS: &[&str] = &[
    "264", "265", "360", "3g2", "3gp", "3gpp", "asf", "avi", "dav", "divx", "dv", "dvr-ms", "f4v", "flv", "gif",
    "h264", "h265", "hdv", "hevc", "insv", "ivf", "m1v", "m2p", "m2t", "m2ts", "m2v", "m4v", "mjpeg", "mjpg",
    "mkv", "mod", "mov", "mp4", "mpe", "mpeg", "mpg", "mpv", "mqv", "mts", "mxf", "nut", "ogm", "ogv", "qt",
    "rm", "rmvb", "tod", "trp", "ts", "vob", "vro", "webm", "wmv", "wtv", "y4m",
];

/// Extensions of sidecar files and documents. They are skipped without being counted.
#[rustfmt::skip]
const NON_VIDEO_EXTENSIONS: &[&str] = &[
    "bdm", "bup", "cpi", "csv", "db", "heic", "html", "ifo", "ini", "jpeg", "jpg", "json", "jsonl", "lrv", "md",
    "moi", "mpl", "nfo", "npy", "pdf", "pgi", "png", "safetensors", "srt", "thm", "toml", "tsv", "txt", "vtt",
    "xlsx", "xml", "xmp",
];

/// Recycle bins, snapshots and preview caches whose names do not start with a dot.
#[rustfmt::skip]
const SYSTEM_DIRECTORY_NAMES: &[&str] = &[
    // Synology
    "@eaDir", "#recycle", "#snapshot", "@sharebin", "@sharesnap", "@tmp",
    // QNAP
    "@Recycle", "@Recently-Snapshot", "@Transcode", "@__thumb",
    // NetApp
    "~snapshot",
    // Windows
    "$RECYCLE.BIN", "RECYCLER", "System Volume Information",
    // macOS and Netatalk
    "__MACOSX", "Network Trash Folder", "Temporary Items",
    // Linux
    "lost+found",
];

/// The number of bytes read to identify a file whose extension is ambiguous.
const SIGNATURE_BYTE_COUNT: u64 = 1024;
/// The start code of a pack in an MPEG program stream.
const PACK_START_CODE: [u8; 4] = [0x00, 0x00, 0x01, 0xba];
/// The maximum number of extensions that [`Listing::describe_skipped_files`] names.
const MAX_REPORTED_EXTENSION_COUNT: usize = 10;

/// The result of [`discover_videos`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// The video files, without duplicates, in a deterministic order.
    pub video_paths: Vec<PathBuf>,
    /// The number of skipped files for each unrecognized extension, in lower case. Files without an extension have the key `""`.
    pub skipped_counts_by_extension: BTreeMap<String, usize>,
    /// The directories that could not be listed. Any videos in them are missing from `video_paths`.
    pub unreadable_directories: Vec<UnreadableDirectory>,
}

/// A directory that could not be listed.
#[derive(Debug, thiserror::Error)]
#[error("{}: cannot read the directory: {cause}", path.display())]
#[non_exhaustive]
pub struct UnreadableDirectory {
    /// The path of the directory.
    pub path: PathBuf,
    /// The operating system's error.
    pub cause: io::Error,
}

/// Lists the files in `input_paths`, regardless of their extensions, and the videos found recursively in the directories in `input_paths`.
///
/// The directory traversal follows symbolic links and skips hidden entries, recycle bins, snapshots, preview caches,
/// and clips that were exported from a listed video. It fails only if an element of `input_paths` is inaccessible.
pub fn discover_videos(input_paths: &[PathBuf]) -> Result<Listing> {
    let mut listing = Listing::default();
    for path in input_paths {
        if path.metadata().map_err(|cause| Error::from_read_error(path, cause))?.is_dir() {
            listing.add_directory(path);
        } else {
            listing.video_paths.push(path.clone());
        }
    }
    let mut canonical_paths = HashSet::new();
    listing.video_paths.retain(|video_path| {
        canonical_paths.insert(video_path.canonicalize().unwrap_or_else(|_| video_path.clone()))
    });

    // An exported clip would duplicate a search result from its source.
    let explicit_paths: HashSet<&PathBuf> = input_paths.iter().collect();
    let file_stems: HashSet<OsString> = listing
        .video_paths
        .iter()
        .filter_map(|video_path| video_path.file_stem())
        .map(OsStr::to_owned)
        .collect();
    listing.video_paths.retain(|video_path| {
        let is_clip = parse_clip_source_stem(video_path)
            .is_some_and(|source_file_stem| file_stems.contains(OsStr::new(source_file_stem)));
        !is_clip || explicit_paths.contains(video_path)
    });
    Ok(listing)
}

/// Returns whether `path` has the extension of a video format, in any letter case. It does not read the file.
pub fn has_video_extension(path: &Path) -> bool {
    VIDEO_EXTENSIONS.contains(&get_lowercase_extension(path).as_str())
}

impl Listing {
    /// Returns a message that summarizes `skipped_counts_by_extension`, or `None` if no file was skipped.
    pub fn describe_skipped_files(&self) -> Option<String> {
        if self.skipped_counts_by_extension.is_empty() {
            return None;
        }
        let mut count_descriptions = Vec::new();
        for (extension, file_count) in
            self.skipped_counts_by_extension.iter().take(MAX_REPORTED_EXTENSION_COUNT)
        {
            if extension.is_empty() {
                count_descriptions.push(format!("{file_count} with no extension"));
            } else {
                count_descriptions.push(format!("{file_count} .{extension}"));
            }
        }
        Some(format!(
            "skipped files with unrecognized extensions ({}); pass a file's path directly to index it",
            count_descriptions.join(", ")
        ))
    }

    fn add_directory(&mut self, directory: &Path) {
        // The walker interprets the path `-` as standard input.
        let root_directory = if directory == Path::new("-") { Path::new("./-") } else { directory };
        let walker = WalkBuilder::new(root_directory)
            .standard_filters(false)
            .follow_links(true)
            .sort_by_file_name(|left_name, right_name| left_name.cmp(right_name))
            .filter_entry(|entry| entry.depth() == 0 || !is_excluded_name(entry.file_name()))
            .build();
        for entry in walker {
            match entry {
                Ok(entry) if entry.file_type().is_some_and(|file_type| file_type.is_dir()) => {}
                Ok(entry) => self.add_file(entry.into_path()),
                Err(error) => self.record_walk_error(error, root_directory),
            }
        }
    }

    fn add_file(&mut self, path: PathBuf) {
        let extension = get_lowercase_extension(&path);
        if VIDEO_EXTENSIONS.contains(&extension.as_str()) {
            if !has_non_video_content(&path, &extension) {
                self.video_paths.push(path);
            }
        } else if !NON_VIDEO_EXTENSIONS.contains(&extension.as_str()) {
            *self.skipped_counts_by_extension.entry(extension).or_default() += 1;
        }
    }

    fn record_walk_error(&mut self, error: ignore::Error, root_directory: &Path) {
        let path = match &error {
            ignore::Error::WithPath { path, .. } => path.clone(),
            _ => root_directory.to_owned(),
        };
        // A symbolic link cycle has no I/O error, and its target has already been listed.
        let Some(walk_error) = error.into_io_error() else { return };
        if path != root_directory && path.file_name().is_some_and(is_excluded_name) {
            return;
        }
        if !path.is_dir() && has_video_extension(&path) {
            // Opening the video reports the cause, such as a dangling link.
            self.video_paths.push(path);
        } else if path.is_dir() || (!path.is_symlink() && walk_error.kind() != io::ErrorKind::NotFound) {
            // The walker's message repeats the path, so the operating system's own error is preferred.
            let cause = path.read_dir().err().unwrap_or(walk_error);
            self.unreadable_directories.push(UnreadableDirectory { path, cause });
        }
    }
}

fn get_lowercase_extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Returns whether a directory entry named `entry_name` is hidden or is a system directory.
fn is_excluded_name(entry_name: &OsStr) -> bool {
    entry_name.as_encoded_bytes().starts_with(b".")
        || SYSTEM_DIRECTORY_NAMES
            .iter()
            .any(|system_directory_name| entry_name.eq_ignore_ascii_case(system_directory_name))
}

/// Returns whether the file at `path` is of another format that uses the same `extension` as a video format.
fn has_non_video_content(path: &Path, extension: &str) -> bool {
    match extension {
        // TypeScript source. An MPEG transport stream contains the bytes 0x00 and 0xff.
        "ts" | "mts" => read_signature(path).is_some_and(|signature_bytes| {
            !signature_bytes.is_empty() && signature_bytes.iter().all(|&byte| byte != 0x00 && byte != 0xff)
        }),
        // Go, Fortran and tracker modules. A camcorder's MOD file is an MPEG program stream.
        "mod" => read_signature(path).is_some_and(|signature_bytes| {
            !signature_bytes.windows(4).any(|start_code| start_code == PACK_START_CODE)
        }),
        _ => false,
    }
}

/// Returns up to [`SIGNATURE_BYTE_COUNT`] leading bytes of the file at `path`, or `None` if it is not a readable regular file.
fn read_signature(path: &Path) -> Option<Vec<u8>> {
    if !path.is_file() {
        return None;
    }
    let mut signature_bytes = Vec::new();
    File::open(path).ok()?.take(SIGNATURE_BYTE_COUNT).read_to_end(&mut signature_bytes).ok()?;
    Some(signature_bytes)
}

/// Returns the file stem of a clip's source, if `path` is named `{stem}_{query}_{rank}_{start}-{end}.mp4`.
fn parse_clip_source_stem(path: &Path) -> Option<&str> {
    let name_fields: Vec<&str> = path.file_name()?.to_str()?.strip_suffix(".mp4")?.rsplitn(4, '_').collect();
    let [time_range_text, rank_text, _query, source_file_stem] = name_fields[..] else { return None };
    let (start_time_text, end_time_text) = time_range_text.split_once('-')?;
    let is_formatted_time = |time_text: &str| {
        time_text.parse::<f64>().is_ok_and(|time_seconds| format!("{time_seconds:.2}") == time_text)
    };
    (is_formatted_time(start_time_text)
        && is_formatted_time(end_time_text)
        && rank_text.parse::<u16>().is_ok())
    .then_some(source_file_stem)
}
