//! Measures end-to-end throughput through the public API. Prints JSON lines in the format of
//! `benches/pytorch/bench.py`.
//!
//! `cargo bench --bench throughput -- train:32 infer:1 infer:32`

mod support;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use drft_core::file::StoragePrecision;
use drft_core::{Backend, Device, Grounder};
use drft_nn::ComputePrecision;
use drft_train::Trainer;
use drft_video::WeightFiles;
use drft_video::siglip::Siglip;
use serde_json::json;
use support::{Preset, TOTAL_STEP_COUNT, Workload};

/// The minimum cosine similarity between a benchmarked image embedding and the f32 CPU reference.
const MIN_COSINE_SIMILARITY: f32 = 0.997;

#[derive(Parser)]
struct ThroughputArgs {
    /// MODE:BATCH. The modes are train (one training step), infer (one query on each of BATCH videos), ask
    /// (BATCH queries on one video), load (ask, including loading the model file) and tower (embed BATCH
    /// images with SigLIP)
    #[arg(id = "cases", value_name = "CASES", default_values = ["train:32", "infer:1", "infer:32"])]
    case_specifications: Vec<String>,
    /// The model's config and input dimensions
    #[arg(long, value_enum, default_value = "charades")]
    preset: Preset,
    /// The number of streams
    #[arg(long = "streams", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=3))]
    stream_count: u8,
    /// The number of feature rows in each video [default: one for each segment]
    #[arg(long = "rows")]
    row_count: Option<NonZeroUsize>,
    /// The backend: cpu, wgpu, cuda or ndarray
    #[arg(long = "device", value_name = "DEVICE", default_value = "cpu")]
    backend: Backend,
    /// The SigLIP checkpoint: a directory, or a repository name on the Hugging Face hub
    #[arg(long = "pretrained", value_name = "PRETRAINED")]
    pretrained_path: Option<PathBuf>,
    /// Run inference in half precision; GPUs only
    #[arg(id = "use_f16", long = "f16")]
    should_use_f16: bool,
    /// Run inference with int8 weights; CPUs only
    #[arg(id = "use_int8", long = "int8")]
    should_use_int8: bool,
    /// The number of timed runs, after one warm-up run
    #[arg(long = "runs", default_value = "3")]
    run_count: NonZeroUsize,
    /// Ignored; `cargo bench` passes it
    #[arg(id = "bench", long = "bench", hide = true)]
    is_cargo_bench: bool,
}

/// One iteration of a benchmark case.
type BenchmarkRoutine = Box<dyn FnMut() -> Result<()>>;

/// Returns a routine that embeds `batch_size` images, and compares the first embedding with the f32 CPU reference.
fn create_tower_routine(
    batch_size: usize,
    pretrained_path: Option<PathBuf>,
    device: &Device,
) -> Result<BenchmarkRoutine> {
    let siglip_files = WeightFiles { pretrained: pretrained_path, ..WeightFiles::default() }
        .resolve_siglip(&mut |_, _, _| {})?;
    let siglip = Siglip::open(&siglip_files.directory)?;
    let image_tower = siglip.load_image_tower(device, ComputePrecision::Int8)?;
    let images = support::generate_images(batch_size, siglip.image_size());
    let expected_embedding = siglip
        .load_image_tower(&Device::flex(), ComputePrecision::Float)?
        .embed_images(&images[..1])
        .remove(0);
    Ok(Box::new(move || {
        let similarity: f32 = image_tower.embed_images(&images)[0]
            .iter()
            .zip(&expected_embedding)
            .map(|(actual, expected)| actual * expected)
            .sum();
        ensure!(
            similarity > MIN_COSINE_SIMILARITY,
            "cosine similarity with the f32 CPU embedding is {similarity}, expected more than {MIN_COSINE_SIMILARITY}"
        );
        Ok(())
    }))
}

/// Returns the routine of `mode_name` for a DRFT model.
fn create_model_routine(
    mode_name: &str,
    batch_size: usize,
    mut workload: Workload,
    device: Device,
    should_use_int8: bool,
) -> Result<BenchmarkRoutine> {
    let apply_precision =
        move |grounder: Grounder| if should_use_int8 { grounder.in_int8() } else { Ok(grounder) };
    let model = workload.create_model(&device);
    let sentences: Vec<_> = (0..batch_size).map(|_| workload.generate_sentence()).collect();
    Ok(match mode_name {
        "train" => {
            let batch = workload.generate_batch(batch_size, &device.clone().autodiff());
            let mut trainer = Trainer::new(model, &workload.config, TOTAL_STEP_COUNT);
            Box::new(move || {
                trainer.run_step(batch.clone()).total.into_scalar::<f32>();
                Ok(device.sync()?)
            })
        }
        "infer" => {
            let grounder = apply_precision(Grounder::new(&model))?;
            let videos: Vec<_> = (0..batch_size).map(|_| workload.generate_video()).collect();
            Box::new(move || {
                let video_query_pairs: Vec<_> =
                    videos.iter().zip(sentences.iter().map(String::as_str)).collect();
                grounder.find_each(&video_query_pairs)?;
                Ok(())
            })
        }
        "ask" => {
            let grounder = apply_precision(Grounder::new(&model))?;
            let video = workload.generate_video();
            Box::new(move || {
                grounder.encode(&video)?.find_all(&sentences)?;
                Ok(())
            })
        }
        "load" => {
            let model_file = tempfile::NamedTempFile::new()?;
            let video = workload.generate_video();
            model.save(model_file.path(), StoragePrecision::F32)?;
            Box::new(move || {
                let grounder = apply_precision(Grounder::load(model_file.path(), &device)?)?;
                grounder.encode(&video)?.find_all(&sentences)?;
                Ok(())
            })
        }
        _ => bail!("unknown mode {mode_name:?}; expected train, infer, ask, load or tower"),
    })
}

/// Returns the peak resident set size of this process, or `None` on systems other than Linux.
fn read_peak_rss_megabytes() -> Option<u64> {
    let status_text = std::fs::read_to_string("/proc/self/status").ok()?;
    let peak_rss_kilobytes =
        status_text.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(peak_rss_kilobytes.parse::<u64>().ok()? / 1024)
}

fn measure_duration_seconds(routine: &mut BenchmarkRoutine) -> Result<f64> {
    let start_time = Instant::now();
    routine()?;
    Ok(start_time.elapsed().as_secs_f64())
}

fn compute_median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

fn round_to_decimals(value: f64, decimal_count: i32) -> f64 {
    let scale = 10_f64.powi(decimal_count);
    (value * scale).round() / scale
}

fn main() -> Result<()> {
    let arguments = ThroughputArgs::parse();
    let backend = arguments.backend;
    let device =
        if arguments.should_use_f16 { backend.get_half_precision_device()? } else { backend.device()? };
    for case_specification in &arguments.case_specifications {
        let format_error = || format!("invalid case {case_specification:?}; expected MODE:BATCH");
        let (mode_name, batch_size) = case_specification.split_once(':').with_context(format_error)?;
        let batch_size = batch_size.parse::<NonZeroUsize>().with_context(format_error)?.get();
        drft_core::ops::release_memory();
        let workload = Workload::new(
            arguments.preset,
            arguments.stream_count.into(),
            arguments.row_count.map(Into::into),
        );
        let mut routine = match mode_name {
            "tower" => create_tower_routine(batch_size, arguments.pretrained_path.clone(), &device)?,
            _ => create_model_routine(
                mode_name,
                batch_size,
                workload,
                device.clone(),
                arguments.should_use_int8,
            )?,
        };
        let warm_up_seconds = measure_duration_seconds(&mut routine)?;
        let durations_seconds = (0..arguments.run_count.get())
            .map(|_| measure_duration_seconds(&mut routine))
            .collect::<Result<_>>()?;
        let median_seconds = compute_median(durations_seconds);
        let result_json = json!({
            "case": case_specification,
            "seconds": round_to_decimals(median_seconds, 4),
            "first_seconds": round_to_decimals(warm_up_seconds, 3),
            "queries_per_s": round_to_decimals(batch_size as f64 / median_seconds, 2),
            "process_peak_mb": read_peak_rss_megabytes(),
        });
        println!("{result_json}");
    }
    Ok(())
}
