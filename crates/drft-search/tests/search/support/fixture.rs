//! Synthetic videos, and a minimal SigLIP checkpoint that matches solid colors with their names.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use drft_core::Device;
use drft_search::{Index, Library, Options, Span, WeightFiles};
use tempfile::TempDir;

use super::list_paths_recursively;

/// The red shot of `a.mp4` in [`Fixture::with_two_videos`].
pub const RED_SPAN_A: Span = Span { start: 6.4, end: 9.6 };
/// The red shot of `more/b.mp4` in [`Fixture::with_two_videos`].
pub const RED_SPAN_B: Span = Span { start: 12.0, end: 21.6 };

/// A temporary directory that contains a video directory and a cache directory.
pub struct Fixture {
    temporary_directory: TempDir,
}

impl Fixture {
    pub fn create_empty() -> Self {
        Self { temporary_directory: tempfile::tempdir().unwrap() }
    }

    /// Creates `a.mp4` and `more/b.mp4`. Red occurs in both, blue only in `more/b.mp4`, and yellow in neither.
    pub fn with_two_videos() -> Self {
        let fixture = Self::create_empty();
        fixture.write_color_video("a.mp4", &[("green", 6.4), ("red", 3.2), ("green", 8.0)]);
        fixture.write_color_video("more/b.mp4", &[("blue", 12.0), ("red", 9.6), ("green", 2.0)]);
        fixture
    }

    pub fn get_root_directory(&self) -> &Path {
        self.temporary_directory.path()
    }

    pub fn get_video_directory(&self) -> PathBuf {
        self.get_root_directory().join("videos")
    }

    pub fn get_cache_directory(&self) -> PathBuf {
        self.get_root_directory().join("cache")
    }

    pub fn get_video_path(&self, video_name: &str) -> PathBuf {
        self.get_video_directory().join(video_name)
    }

    /// Writes the video `video_name`, with one solid-color shot for each `(color, duration_seconds)` in `shots`.
    pub fn write_color_video(&self, video_name: &str, shots: &[(&str, f64)]) {
        let mut source_filters = String::new();
        let mut pad_labels = String::new();
        for (shot_index, (color, duration_seconds)) in shots.iter().enumerate() {
            source_filters += &format!("color={color}:s=64x48:r=5:d={duration_seconds}[shot{shot_index}];");
            pad_labels += &format!("[shot{shot_index}]");
        }
        self.render_video(video_name, &format!("{source_filters}{pad_labels}concat=n={}", shots.len()));
    }

    /// Writes the video `video_name`: one shot of color bars that scroll horizontally for `duration_seconds`.
    pub fn write_scrolling_video(&self, video_name: &str, duration_seconds: f64) {
        // A crop that moves across two adjacent copies wraps around without a cut.
        let filter_graph = format!(
            "smptebars=s=128x96:r=5:d={duration_seconds},format=yuv444p,split[left][right];\
             [left][right]hstack,crop=128:96:'mod(n*0.512,128)':0,format=yuv420p"
        );
        self.render_video(video_name, &filter_graph);
    }

    fn render_video(&self, video_name: &str, filter_graph: &str) {
        let video_path = self.get_video_path(video_name);
        fs::create_dir_all(video_path.parent().unwrap()).unwrap();
        let exit_status = Command::new("ffmpeg")
            .args(["-nostdin", "-v", "error", "-y", "-filter_complex", filter_graph, "-g", "25"])
            .arg(&video_path)
            .status()
            .unwrap();
        assert!(exit_status.success(), "ffmpeg failed to render {filter_graph:?}: {exit_status}");
    }

    /// Extends the MP4 file `video_name` to `padded_byte_count` bytes with a `free` box, which demuxers skip. The box's
    /// header is 8 bytes long.
    pub fn pad_video(&self, video_name: &str, padded_byte_count: u64) {
        let box_byte_count = u32::try_from(padded_byte_count - self.get_video_size(video_name)).unwrap();
        let mut free_box = [box_byte_count.to_be_bytes(), *b"free"].concat();
        free_box.resize(box_byte_count as usize, 0);
        let mut video_file = fs::File::options().append(true).open(self.get_video_path(video_name)).unwrap();
        video_file.write_all(&free_box).unwrap();
    }

    pub fn get_video_size(&self, video_name: &str) -> u64 {
        self.get_video_path(video_name).metadata().unwrap().len()
    }

    /// Returns options that select the minimal SigLIP checkpoint, the CPU and this fixture's cache directory.
    pub fn create_options(&self) -> Options {
        let crate_directory = Path::new(env!("CARGO_MANIFEST_DIR"));
        let weight_files = WeightFiles {
            pretrained: Some(crate_directory.join("../drft-video/tests/fixtures/siglip/tiny")),
            cache_directory: Some(self.get_cache_directory()),
            ..WeightFiles::default()
        };
        Options { weight_files, device: Some(Device::flex()), ..Options::default() }
    }

    pub fn try_open_library(&self) -> drft_search::Result<Library> {
        Library::open([self.get_video_directory()], self.create_options())
    }

    pub fn open_library(&self) -> Library {
        self.try_open_library().unwrap()
    }

    pub fn open_library_with_options(&self, options: Options) -> Library {
        Library::open([self.get_video_directory()], options).unwrap()
    }

    pub fn open_index(&self) -> Index {
        Index::open(Some(&self.get_cache_directory())).unwrap()
    }

    /// Returns the index directory, and every file and directory below it.
    pub fn list_index_paths(&self) -> Vec<PathBuf> {
        list_paths_recursively(self.open_index().directory())
    }

    pub fn list_entry_paths(&self) -> Vec<PathBuf> {
        self.list_index_paths_with_extension("safetensors")
    }

    pub fn list_thumbnail_paths(&self) -> Vec<PathBuf> {
        self.list_index_paths_with_extension("thumbnails")
    }

    fn list_index_paths_with_extension(&self, extension: &str) -> Vec<PathBuf> {
        let mut paths = self.list_index_paths();
        paths.retain(|path| path.extension().is_some_and(|actual_extension| actual_extension == extension));
        paths
    }

    /// Returns the path of the existing index entry of the video `video_name`.
    pub fn find_entry_path(&self, video_name: &str) -> PathBuf {
        let content_hash = self.open_index().compute_digest(&self.get_video_path(video_name)).unwrap().digest;
        let file_name = format!("{content_hash}.safetensors");
        self.list_entry_paths().into_iter().find(|path| path.ends_with(&file_name)).unwrap()
    }
}
