//! Synthetic videos of solid colors, and the SigLIP test checkpoint that embeds the names of those colors.

use std::process::Command;

use crate::sandbox::{LABEL_TABLE_HEADER, Sandbox, run_process};

/// Selects the SigLIP test checkpoint, on the CPU.
pub const SIGLIP_FIXTURE_FLAGS: &str = concat!(
    "--device cpu --pretrained '",
    env!("CARGO_MANIFEST_DIR"),
    "/crates/drft-video/tests/fixtures/siglip/tiny'"
);
/// The label table that [`create_sandbox_with_labels`] writes.
pub const LABEL_TABLE_PATH: &str = "videos/labels.csv";
const FRAMES_PER_SECOND: usize = 5;
const SCENE_DURATION_SECONDS: usize = 3;

/// Encodes lavfi's `filter_graph` to `video_path`, with ffmpeg's `output_options`.
pub fn encode_video(sandbox: &Sandbox, filter_graph: &str, output_options: &[&str], video_path: &str) {
    sandbox.create_parent_directory(video_path);
    let mut ffmpeg_command = Command::new("ffmpeg");
    ffmpeg_command.args(["-nostdin", "-y", "-f", "lavfi", "-i", filter_graph]);
    ffmpeg_command.args(output_options).arg(sandbox.resolve_path(video_path));
    run_process(&mut ffmpeg_command);
}

/// Creates two green videos of 16 s. From 6.4 s to 9.6 s, `videos/1/cam.mp4` is red and `videos/2/cam.mp4` is blue.
pub fn create_sandbox_with_videos() -> Sandbox {
    let sandbox = Sandbox::new();
    for (video_path, color) in [("videos/1/cam.mp4", "red"), ("videos/2/cam.mp4", "blue")] {
        let filter_graph =
            format!("color=green:s=64x48:r=5:d=16,drawbox=c={color}:t=fill:enable='between(n,32,47)'");
        encode_video(&sandbox, &filter_graph, &[], video_path);
    }
    sandbox
}

/// A time range of `SCENE_DURATION_SECONDS` in which a video has one solid color.
struct Scene {
    color: &'static str,
    /// The name of the other color, so that only a fine-tuned model retrieves the scene.
    query: &'static str,
    start_seconds: usize,
}

fn list_scenes(video_index: usize) -> [Scene; 2] {
    [
        Scene { color: "red", query: "blue", start_seconds: 1 + video_index },
        Scene { color: "blue", query: "red", start_seconds: 19 - video_index },
    ]
}

/// Writes a green video of 24 s to `video_path`. It is red for 3 s from `1 + video_index` s, and blue for 3 s from
/// `19 - video_index` s.
pub fn create_two_scene_video(sandbox: &Sandbox, video_index: usize, video_path: &str) {
    let mut filter_graph = format!("color=green:s=64x48:r={FRAMES_PER_SECOND}:d=24");
    for Scene { color, start_seconds, .. } in list_scenes(video_index) {
        let first_frame_index = FRAMES_PER_SECOND * start_seconds;
        let last_frame_index = first_frame_index + FRAMES_PER_SECOND * SCENE_DURATION_SECONDS - 1;
        filter_graph +=
            &format!(",drawbox=c={color}:t=fill:enable='between(n,{first_frame_index},{last_frame_index})'");
    }
    encode_video(sandbox, &filter_graph, &[], video_path);
}

/// Creates `video_count` two-scene videos in `videos`, and a table at `LABEL_TABLE_PATH` that labels each red scene
/// "blue" and each blue scene "red".
pub fn create_sandbox_with_labels(video_count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut table_text = String::from(LABEL_TABLE_HEADER);
    for video_index in 0..video_count {
        create_two_scene_video(&sandbox, video_index, &format!("videos/{video_index}.mp4"));
        for Scene { query, start_seconds, .. } in list_scenes(video_index) {
            let end_seconds = start_seconds + SCENE_DURATION_SECONDS;
            table_text += &format!("{video_index}.mp4,{start_seconds},{end_seconds},{query}\n");
        }
    }
    sandbox.write_file(LABEL_TABLE_PATH, table_text);
    sandbox
}

/// Returns the arguments that fine-tune the SigLIP test checkpoint on `LABEL_TABLE_PATH`, with the run directory `run`.
pub fn format_finetune_arguments() -> String {
    format!("train {LABEL_TABLE_PATH} --out run {SIGLIP_FIXTURE_FLAGS}")
}
