//! Generates synthetic datasets in the file layouts of real benchmarks, for examples and tests.
//!
//! A video's features are Gaussian noise, plus a fixed vector for each action while it occurs. Six of the seven
//! actions are visible in only one stream and their positions are uniformly random, so a high score requires all
//! three streams.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use drft_base::{Features, Span, get_parent_directory, stable_hash, write_atomically};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use serde_json::{Map, json};

use crate::dataset::manifest;
use crate::error::ErrorContext;
use crate::{Result, write_npy};

/// The name, channel count and rows per second of each stream.
pub const STREAMS: [(&str, usize, f64); 3] = [("rgb", 24, 1.5), ("flow", 16, 1.5), ("depth", 12, 1.0)];

/// The verb phrase of each action, and the streams in which the action is visible.
pub const ACTIONS: [(&str, &[&str]); 7] = [
    ("turns on the light", &["rgb"]),
    ("holds a red book", &["rgb"]),
    ("runs across the room", &["flow"]),
    ("waves both hands", &["flow"]),
    ("leans toward the camera", &["depth"]),
    ("backs into the hallway", &["depth"]),
    ("opens the door", &["rgb", "flow", "depth"]),
];
const SUBJECTS: [&str; 4] = ["a person", "someone", "the person", "person"];
const MOMENTS_PER_VIDEO: usize = 3;
const NOISE_STD: f32 = 0.5;

/// The benchmark whose file layout is generated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Layout {
    CharadesSta,
    ActivityNetCaptions,
}

/// One occurrence of an action.
#[derive(Clone, Debug)]
pub struct Moment {
    /// An index into [`ACTIONS`].
    pub action_index: usize,
    /// The span of the action, in seconds.
    pub span: Span,
}

impl Moment {
    fn get_verb_phrase(&self) -> &'static str {
        let (verb_phrase, _) = ACTIONS[self.action_index];
        verb_phrase
    }

    fn is_visible_in_stream(&self, stream_name: &str) -> bool {
        let (_, stream_names) = ACTIONS[self.action_index];
        stream_names.contains(&stream_name)
    }
}

struct SyntheticVideo {
    video_id: String,
    duration: f64,
    moments: Vec<Moment>,
    /// One sentence for each of `moments`.
    sentences: Vec<String>,
}

struct GeneratedTextFile {
    relative_path: String,
    content: String,
}

struct AnnotationFiles {
    /// The `metadata` and `splits` entries of `dataset.toml`.
    manifest_prefix: &'static str,
    files: Vec<GeneratedTextFile>,
}

/// Generates the features of each of the [`STREAMS`] for a video of `duration` seconds that contains `moments`.
pub fn generate_features(duration: f64, moments: &[Moment], seed: u64) -> Vec<Features> {
    let generate_stream_features = |&(stream_name, dim, rows_per_second): &(&str, usize, f64)| {
        let row_count = ((duration * rows_per_second).round() as usize).max(1);
        let mut values: Vec<f32> = sample_normal_values(seed ^ stable_hash(stream_name), row_count * dim)
            .map(|value| NOISE_STD * value)
            .collect();
        for moment in moments.iter().filter(|moment| moment.is_visible_in_stream(stream_name)) {
            let action_vector: Vec<f32> =
                sample_normal_values(stable_hash(format!("{stream_name} {}", moment.action_index)), dim)
                    .collect();
            let row_span = moment.span.scale_times(row_count as f64 / duration);
            for (row_index, row) in values.chunks_exact_mut(dim).enumerate() {
                let overlap =
                    row_span.shift_times(-(row_index as f64)).clamp_to_duration(1.0).length() as f32;
                row.iter_mut()
                    .zip(&action_vector)
                    .for_each(|(value, action_value)| *value += overlap * action_value);
            }
        }
        Features::new(values, dim).expect("the values are finite and their count is a multiple of dim")
    };
    STREAMS.iter().map(generate_stream_features).collect()
}

fn sample_normal_values(seed: u64, sample_count: usize) -> impl Iterator<Item = f32> {
    ChaCha8Rng::seed_from_u64(seed).sample_iter::<f32, _>(StandardNormal).take(sample_count)
}

fn sample_video(video_index: usize, rng: &mut ChaCha8Rng) -> SyntheticVideo {
    let round_to_tenth = |seconds: f64| (10.0 * seconds).round() / 10.0;
    let duration = round_to_tenth(rng.random_range(20.0..40.0));
    let action_indices = rand::seq::index::sample(rng, ACTIONS.len(), MOMENTS_PER_VIDEO);
    let mut moments = Vec::new();
    let mut sentences = Vec::new();
    for action_index in action_indices {
        let length_seconds = duration * rng.random_range(0.15..0.4);
        let start_seconds = rng.random_range(0.0..duration - length_seconds);
        let moment = Moment {
            action_index,
            span: Span::new(round_to_tenth(start_seconds), round_to_tenth(start_seconds + length_seconds)),
        };
        let subject = SUBJECTS.choose(rng).expect("SUBJECTS is not empty");
        sentences.push(format!("{subject} {}.", moment.get_verb_phrase()));
        moments.push(moment);
    }
    SyntheticVideo { video_id: format!("S{video_index:04}"), duration, moments, sentences }
}

/// Writes a dataset of `video_count` videos to `directory`. One fifth of the videos are in the `test` split.
pub fn write(directory: &Path, layout: Layout, video_count: usize, seed: u64) -> Result<()> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let videos: Vec<_> = (0..video_count).map(|video_index| sample_video(video_index, &mut rng)).collect();
    for video in &videos {
        for ((stream_name, ..), features) in
            STREAMS.iter().zip(generate_features(video.duration, &video.moments, rng.random()))
        {
            write_npy(
                &prepare_output_path(directory, &format!("features/{stream_name}/{}.npy", video.video_id))?,
                &features,
            )?;
        }
    }
    let (test_videos, train_videos) = videos.split_at(videos.len() / 5);
    let AnnotationFiles { manifest_prefix, mut files } = match layout {
        Layout::CharadesSta => format_charades_files(train_videos, test_videos),
        Layout::ActivityNetCaptions => format_activitynet_files(train_videos, test_videos),
    };
    let stream_entries =
        STREAMS.map(|(stream_name, ..)| format!("{stream_name} = \"features/{stream_name}\"\n")).concat();
    files.push(GeneratedTextFile {
        relative_path: manifest::MANIFEST_FILE_NAME.into(),
        content: format!(
            "# Synthetic data, generated by drft.\n{manifest_prefix}\n[features]\n{stream_entries}"
        ),
    });
    for GeneratedTextFile { relative_path, content } in files {
        let path = prepare_output_path(directory, &relative_path)?;
        write_atomically(&path, |writer| writer.write_all(content.as_bytes())).with_path(&path)?;
    }
    Ok(())
}

/// Joins `relative_path` to `directory`, and creates the parent directories of the result.
fn prepare_output_path(directory: &Path, relative_path: &str) -> Result<PathBuf> {
    let path = directory.join(relative_path);
    std::fs::create_dir_all(get_parent_directory(&path)).with_path(&path)?;
    Ok(path)
}

fn format_charades_files(train_videos: &[SyntheticVideo], test_videos: &[SyntheticVideo]) -> AnnotationFiles {
    let mut files = Vec::new();
    for (split_name, videos) in [("train", train_videos), ("test", test_videos)] {
        let mut annotation_text = String::new();
        let mut metadata_csv = String::from("id,actions,length\n");
        for SyntheticVideo { video_id, duration, moments, sentences } in videos {
            let mut action_entries = Vec::new();
            for (Moment { action_index, span }, sentence) in moments.iter().zip(sentences) {
                let _ = writeln!(annotation_text, "{video_id} {:.1} {:.1}##{sentence}", span.start, span.end);
                action_entries.push(format!("c{action_index:03} {:.2} {:.2}", span.start, span.end));
            }
            let _ = writeln!(metadata_csv, "{video_id},{},{duration}", action_entries.join(";"));
        }
        files.push(GeneratedTextFile {
            relative_path: format!("annotations/charades_sta_{split_name}.txt"),
            content: annotation_text,
        });
        files.push(GeneratedTextFile {
            relative_path: format!("annotations/Charades_v1_{split_name}.csv"),
            content: metadata_csv,
        });
    }
    let manifest_prefix = "metadata = [\"annotations/Charades_v1_train.csv\", \"annotations/Charades_v1_test.csv\"]\n\n\
        [splits]\ntrain = \"annotations/charades_sta_train.txt\"\ntest = \"annotations/charades_sta_test.txt\"\n";
    AnnotationFiles { manifest_prefix, files }
}

fn format_activitynet_files(
    train_videos: &[SyntheticVideo],
    test_videos: &[SyntheticVideo],
) -> AnnotationFiles {
    let (val_1_videos, val_2_videos) = test_videos.split_at(test_videos.len() / 2);
    let mut files = Vec::new();
    for (split_name, videos) in [("train", train_videos), ("val_1", val_1_videos), ("val_2", val_2_videos)] {
        let mut captions_by_video = Map::new();
        for video in videos {
            let timestamps: Vec<_> =
                video.moments.iter().map(|moment| [moment.span.start, moment.span.end]).collect();
            let video_json =
                json!({"duration": video.duration, "timestamps": timestamps, "sentences": video.sentences});
            captions_by_video.insert(format!("v_{}", video.video_id), video_json);
        }
        let relative_path = format!("captions/annotations/{split_name}.json");
        files.push(GeneratedTextFile { relative_path, content: json!(captions_by_video).to_string() });
    }
    let mut labels_by_video = Map::new();
    for video in train_videos.iter().chain(test_videos) {
        let label = video.moments[0].get_verb_phrase();
        labels_by_video.insert(video.video_id.clone(), json!({"annotations": [{"label": label}]}));
    }
    let content = json!({"database": labels_by_video}).to_string();
    files.push(GeneratedTextFile { relative_path: "activity_net.v1-3.min.json".into(), content });
    let manifest_prefix = "metadata = \"activity_net.v1-3.min.json\"\n\n[splits]\ntrain = \"captions/annotations/train.json\"\n\
        test = [\"captions/annotations/val_1.json\", \"captions/annotations/val_2.json\"]\n";
    AnnotationFiles { manifest_prefix, files }
}
