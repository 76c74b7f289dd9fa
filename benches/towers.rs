//! Benchmarks SigLIP's towers on synthetic input, and indexing and search on a synthetic video.
//!
//! It requires ffmpeg, and the pretrained weights in the Hugging Face cache. Without them it prints the error and
//! exits.

mod support;

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use criterion::{BatchSize, Criterion, SamplingMode, Throughput};
use drft_core::{Backend, Device};
use drft_nn::ComputePrecision;
use drft_search::{Library, Options};
use drft_video::WeightFiles;
use drft_video::siglip::Siglip;

/// The number of images in a batch, and the duration of the synthetic video in seconds.
const FRAME_COUNT: usize = 16;
const QUERY: &str = "a dog catches a frisbee";

/// Benchmarks `routine`, which processes `element_count` input elements.
fn run_benchmark<T>(
    criterion: &mut Criterion,
    benchmark_name: &str,
    backend: Backend,
    element_count: usize,
    mut routine: impl FnMut() -> T,
) {
    let mut group = criterion.benchmark_group(benchmark_name);
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(element_count as u64));
    group.bench_function(backend.to_string(), |bencher| bencher.iter(&mut routine));
}

/// Benchmarks indexing `video_path` after deleting its index entry.
fn benchmark_indexing(criterion: &mut Criterion, backend: Backend, video_path: &Path, options: &Options) {
    let cache_directory =
        options.weight_files.cache_directory.as_deref().expect("`options` has a `cache_directory`");
    let mut group = criterion.benchmark_group("indexing seconds of 720p");
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(FRAME_COUNT as u64));
    group.bench_function(backend.to_string(), |bencher| {
        bencher.iter_batched(
            || {
                std::fs::remove_dir_all(cache_directory.join("index/models"))
                    .expect("`cache_directory` contains index/models")
            },
            |()| Library::open([video_path], options.clone()).expect("`video_path` is a valid video"),
            BatchSize::PerIteration,
        );
    });
}

fn generate_video(video_path: &Path) -> Result<()> {
    let source_filter = format!("mandelbrot=s=1280x720:r=30,trim=duration={FRAME_COUNT}");
    let exit_status = Command::new("ffmpeg")
        .args(["-v", "error", "-f", "lavfi", "-i", &source_filter, "-preset", "veryfast"])
        .arg(video_path)
        .status()?;
    ensure!(exit_status.success(), "ffmpeg failed with {exit_status}");
    Ok(())
}

fn run_benchmarks(criterion: &mut Criterion) -> Result<()> {
    let temporary_directory = tempfile::tempdir()?;
    let weight_files = WeightFiles {
        is_offline: true,
        cache_directory: Some(temporary_directory.path().into()),
        ..WeightFiles::default()
    };
    let siglip = Siglip::open(&weight_files.resolve_siglip(&mut |_, _, _| {})?.directory)?;
    let video_path = temporary_directory.path().join("video.mp4");
    generate_video(&video_path)?;
    let images = support::generate_images(FRAME_COUNT, siglip.image_size());
    let text_tower = siglip.load_text_tower(&Device::flex())?;
    run_benchmark(criterion, "text tower", Backend::Cpu, 1, || {
        text_tower.embed_sentences(&[QUERY]).expect("`QUERY` is not empty")
    });

    for backend in [Backend::Cpu, Backend::Wgpu, Backend::Cuda] {
        if backend != Backend::Cpu && !backend.has_gpu() {
            continue;
        }
        let device = backend.device()?;
        for (benchmark_name, precision) in [
            ("image tower in floating point", ComputePrecision::Float),
            ("image tower in int8", ComputePrecision::Int8),
        ] {
            if precision.resolve_for_device(&device) == precision {
                let image_tower = siglip.load_image_tower(&device, precision)?;
                run_benchmark(criterion, benchmark_name, backend, FRAME_COUNT, || {
                    image_tower.embed_images(&images)
                });
            }
        }

        let options =
            Options { weight_files: weight_files.clone(), device: Some(device), ..Options::default() };
        let library = Library::open([&video_path], options.clone())?;
        run_benchmark(criterion, "search", backend, 1, || {
            library.find(QUERY).expect("`video_path` is indexed")
        });
        benchmark_indexing(criterion, backend, &video_path, &options);
    }
    Ok(())
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    if let Err(error) = run_benchmarks(&mut criterion) {
        eprintln!("the tower benchmarks were skipped: {error:#}");
    }
}
