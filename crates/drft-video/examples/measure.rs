//! Measures the networks' accuracy with trained weights, and their throughput.
//!
//! - `middlebury RAFT.pth DIR`: the mean end-point error on Middlebury's training pairs, with 12 iterations.
//! - `classify I3D_RGB.pt VIDEO`: the five most probable Kinetics classes, as zero-based indices.
//! - `int8 VIDEO`: the mean and minimum cosine between SigLIP's int8 and f32 embeddings of every fifth sampled frame.
//! - `time raft|raft-small|midas|i3d|c3d`: frames per second, with synthetic weights.

#[path = "../tests/video/synthetic.rs"]
mod synthetic;

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use burn::prelude::*;
use burn::tensor::activation::softmax;
use drft_base::{Placement, Recipe};
use drft_media::{Sampler, VideoFile};
use drft_nn::ComputePrecision;
use drft_nn::file::open_checkpoint;
use drft_nn::ops::run_on_device_thread;
use drft_video::clip::{C3d, I3d};
use drft_video::depth::Midas;
use drft_video::flow::Raft;
use drft_video::siglip::Siglip;
use drft_video::{ClipEncoder, DepthEstimator, Extractor, FlowEstimator, Networks, WeightFiles, load_recipe};

use self::synthetic::{SyntheticCheckpoint, generate_texture, get_test_device};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE_MESSAGE: &str = "usage: measure middlebury RAFT.pth DIR | classify I3D_RGB.pt VIDEO | int8 VIDEO | time raft|raft-small|midas|i3d|c3d";
/// Middlebury marks unknown flow with magnitudes above this value.
const UNKNOWN_FLOW_THRESHOLD: f32 = 1e9;
/// The number of 4-byte values in the header of a `.flo` file: a tag, the width and the height.
const FLO_HEADER_VALUE_COUNT: usize = 3;
const BENCHMARK_DURATION_SECONDS: f64 = 5.0;

fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let device = get_test_device();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["middlebury", weights_path, dataset_directory] => {
            evaluate_middlebury(Path::new(weights_path), Path::new(dataset_directory), &device)
        }
        ["classify", weights_path, video_path] => {
            classify_video(Path::new(weights_path), Path::new(video_path), &device)
        }
        ["int8", video_path] => measure_int8_error(Path::new(video_path), &device),
        ["time", network_name] => measure_throughput(network_name, &device),
        _ => Err(USAGE_MESSAGE.into()),
    }
}

/// Reads an 8-bit RGB image as `[1, H, W, 3]`, with values from -1 to 1.
fn read_png(path: &Path, device: &Device) -> Result<Tensor<4>> {
    let mut reader = png::Decoder::new(BufReader::new(File::open(path)?)).read_info()?;
    let mut bytes =
        vec![0u8; reader.output_buffer_size().ok_or("the decoded PNG size exceeds usize::MAX bytes")?];
    let frame_info = reader.next_frame(&mut bytes)?;
    let values: Vec<f32> = bytes.iter().map(|&byte| f32::from(byte) / 127.5 - 1.0).collect();
    Ok(Tensor::from_data(
        TensorData::new(values, [1, frame_info.height as usize, frame_info.width as usize, 3]),
        device,
    ))
}

fn measure_int8_error(video_path: &Path, device: &Device) -> Result {
    let siglip = Siglip::open(&WeightFiles::default().resolve_siglip(&mut |_, _, _| {})?.directory)?;
    let video = VideoFile::open(video_path)?;
    let mut images = Vec::new();
    for sample in Sampler::new(&video, siglip.image_size(), 0.0)?.step_by(5) {
        images.push(sample?.pixels);
    }
    let int8_vectors = siglip.load_image_tower(device, ComputePrecision::Int8)?.embed_images(&images);
    let float_vectors = siglip.load_image_tower(device, ComputePrecision::Float)?.embed_images(&images);
    let mut cosines = Vec::new();
    for (int8_vector, float_vector) in int8_vectors.iter().zip(&float_vectors) {
        cosines.push(int8_vector.iter().zip(float_vector).map(|(left, right)| left * right).sum::<f32>());
    }
    let mean_cosine = cosines.iter().sum::<f32>() / cosines.len() as f32;
    let min_cosine = cosines.iter().copied().fold(1.0, f32::min);
    println!("{} images: mean {mean_cosine:.5}, minimum {min_cosine:.5}", cosines.len());
    Ok(())
}

fn evaluate_middlebury(weights_path: &Path, dataset_directory: &Path, device: &Device) -> Result {
    let raft = Raft::load(&*open_checkpoint(weights_path)?, 12, device)?;
    let mut scene_directories: Vec<_> =
        fs::read_dir(dataset_directory)?.flatten().map(|entry| entry.path()).collect();
    scene_directories.retain(|scene_directory| scene_directory.join("flow10.flo").is_file());
    scene_directories.sort();
    let mut error_sum = 0.0;
    for scene_directory in &scene_directories {
        let frame_pair = vec![
            read_png(&scene_directory.join("frame10.png"), device)?,
            read_png(&scene_directory.join("frame11.png"), device)?,
        ];
        let flow = run_on_device_thread(device, || raft.flow(Tensor::cat(frame_pair, 0)));
        let actual_flow: Vec<f32> = flow.into_data().iter::<f32>().collect();
        let end_point_error =
            compute_end_point_error(&actual_flow, &read_flo_file(&scene_directory.join("flow10.flo"))?);
        println!(
            "{:12} {end_point_error:.4}",
            scene_directory.file_name().unwrap_or_default().to_string_lossy()
        );
        error_sum += end_point_error;
    }
    println!("{:12} {:.4}", "mean", error_sum / scene_directories.len() as f64);
    Ok(())
}

fn read_flo_file(path: &Path) -> Result<Vec<f32>> {
    let bytes = fs::read(path)?;
    let (elements, _) = bytes.as_chunks::<4>();
    Ok(elements.iter().skip(FLO_HEADER_VALUE_COUNT).map(|&element| f32::from_le_bytes(element)).collect())
}

/// Returns the mean distance between the flow vectors of `actual_flow` and `expected_flow`, over the pixels
/// where `expected_flow` is below `UNKNOWN_FLOW_THRESHOLD`.
fn compute_end_point_error(actual_flow: &[f32], expected_flow: &[f32]) -> f64 {
    let (actual_vectors, _) = actual_flow.as_chunks::<2>();
    let (expected_vectors, _) = expected_flow.as_chunks::<2>();
    let mut end_point_errors = Vec::new();
    for (&[actual_x, actual_y], &[expected_x, expected_y]) in actual_vectors.iter().zip(expected_vectors) {
        if expected_x.abs() < UNKNOWN_FLOW_THRESHOLD && expected_y.abs() < UNKNOWN_FLOW_THRESHOLD {
            end_point_errors.push(f64::from((actual_x - expected_x).hypot(actual_y - expected_y)));
        }
    }
    end_point_errors.iter().sum::<f64>() / end_point_errors.len() as f64
}

/// Classifies by the mean logits of 64-frame clips at 25 frames per second, which matches I3D's training.
fn classify_video(weights_path: &Path, video_path: &Path, device: &Device) -> Result {
    let i3d = Arc::new(I3d::load(&*open_checkpoint(weights_path)?, 3, device)?);
    let recipe = Recipe {
        fps: 25.0,
        window: 64,
        stride: 64,
        placement: Placement::FromStart,
        ..load_recipe("paper")?
    };
    let networks = Networks { rgb: Some(i3d.clone() as Arc<dyn ClipEncoder>), ..Networks::default() };
    let extracted_features =
        Extractor::with_networks(&recipe, networks, device)?.extract(video_path, None, &mut |_, _| {})?;
    let (_, features) = &extracted_features.streams[0];
    let mean_features = TensorData::new(features.compute_mean(0..features.rows()), [1, 1, 1, features.dim()]);
    let probabilities = softmax(i3d.compute_logits(Tensor::<4>::from_data(mean_features, device)), 3);
    let mut class_probabilities: Vec<(usize, f32)> =
        probabilities.into_data().iter::<f32>().enumerate().collect();
    class_probabilities.sort_by(|(_, left), (_, right)| right.total_cmp(left));
    println!("{} clips", features.rows());
    for (class_index, probability) in class_probabilities.iter().take(5) {
        println!("class {class_index:3}  {probability:.4}");
    }
    Ok(())
}

/// Times RAFT small with the settings of the recipe `fast`, and the other networks with those of `paper`.
fn measure_throughput(network_name: &str, device: &Device) -> Result {
    let recipe = load_recipe(if network_name == "raft-small" { "fast" } else { "paper" })?;
    let generate_frames = |frame_count: usize, image_size: usize| {
        generate_texture("frames", [frame_count, image_size, image_size, 3], [0.0; 2])
    };
    let (frame_count, duration_seconds) = match network_name {
        "raft" | "raft-small" => {
            let checkpoint = SyntheticCheckpoint::new(&network_name.replace('-', "_"));
            let raft = Raft::load(&checkpoint, recipe.flow_iteration_count, device)?;
            let input = generate_frames(recipe.stride + 1, recipe.crop);
            (recipe.stride, measure_min_duration(input, |frames| raft.flow(frames)))
        }
        "midas" => {
            let midas = Midas::load(&SyntheticCheckpoint::new("midas_small"), device)?;
            let input = generate_frames(recipe.stride, recipe.crop);
            (recipe.stride, measure_min_duration(input, |frames| midas.depth(frames)))
        }
        "i3d" => {
            let i3d = I3d::load(&SyntheticCheckpoint::new("i3d_rgb"), 3, device)?;
            let input = generate_frames(recipe.window, recipe.crop);
            (recipe.window, measure_min_duration(input, |clip| i3d.encode(clip)))
        }
        "c3d" => {
            let c3d = C3d::load(&SyntheticCheckpoint::new("c3d"), device)?;
            let input = generate_frames(C3d::FRAME_COUNT, C3d::IMAGE_SIZE);
            (C3d::FRAME_COUNT, measure_min_duration(input, |clip| c3d.encode(clip)))
        }
        _ => return Err(USAGE_MESSAGE.into()),
    };
    println!(
        "{network_name}: {:.2} frames/s ({frame_count} frames in {duration_seconds:.3} s)",
        frame_count as f64 / duration_seconds
    );
    Ok(())
}

/// Calls `run_network` on `input` once to warm up and then for `BENCHMARK_DURATION_SECONDS`.
/// Returns the minimum duration of a call, in seconds.
fn measure_min_duration<const D: usize>(
    input: Tensor<4>,
    run_network: impl Fn(Tensor<4>) -> Tensor<D> + Sync,
) -> f64 {
    let measure_call_duration = || {
        let start_time = Instant::now();
        std::hint::black_box(
            run_on_device_thread(&input.device(), || run_network(input.clone())).into_data(),
        );
        start_time.elapsed().as_secs_f64()
    };
    measure_call_duration();
    let start_time = Instant::now();
    let mut min_duration_seconds = f64::INFINITY;
    while start_time.elapsed().as_secs_f64() < BENCHMARK_DURATION_SECONDS {
        min_duration_seconds = min_duration_seconds.min(measure_call_duration());
    }
    min_duration_seconds
}
