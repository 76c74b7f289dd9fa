//! Flags that are shared between subcommands.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use drft_core::file::StoragePrecision;
use drft_core::{Backend, Device, Features, Grounder, Model};
use drft_data::{Annotations, ArrayOptions, Dataset, DatasetMetadata, FeatureStore, read_features};
use drft_search::{Shard, TuningReport};
use drft_train::{World, resolve_model_path};
use serde::de::DeserializeOwned;
use serde::de::value::{Error as ValueError, StrDeserializer};

use crate::output;

/// Parses `variant_name` as an enum variant, spelled as in config files.
pub fn parse_variant<T: DeserializeOwned>(variant_name: &str) -> Result<T, ValueError> {
    T::deserialize(StrDeserializer::new(variant_name))
}

/// Parses `argument`, which has the form `NAME=FILE`.
pub fn parse_named_path(argument: &str) -> Result<(String, PathBuf)> {
    let (name, path) = argument.split_once('=').context("expected NAME=FILE")?;
    Ok((name.into(), path.into()))
}

fn parse_shard(argument: &str) -> Result<Shard> {
    let (shard_index, shard_count) = argument.split_once('/').context("expected I/N, such as 0/4")?;
    Shard::new(shard_index.parse()?, shard_count.parse()?).with_context(|| {
        format!("I is zero-based and must be less than N, but I = {shard_index} and N = {shard_count}")
    })
}

/// Returns the path of the model file for `model_or_run_path`, which is a model file or a run directory.
/// Fails if that model is fine-tuned.
pub fn resolve_trained_model_path(model_or_run_path: &Path) -> Result<PathBuf> {
    let model_path = resolve_model_path(model_or_run_path)?;
    ensure!(
        TuningReport::from_model_file(&model_path)?.is_none(),
        "{} was fine-tuned on a table of labels and accepts only videos as input; use it with find, index, serve, or eval on a table",
        model_or_run_path.display()
    );
    Ok(model_path)
}

#[derive(Args)]
pub struct BackendFlag {
    /// cpu, wgpu, cuda or ndarray [default: the fastest that is compiled in and available]
    #[arg(id = "device", long = "device", value_name = "DEVICE")]
    backend: Option<Backend>,
}

impl BackendFlag {
    /// Returns the backend of `--device`, or the fastest available backend if that flag was omitted.
    pub fn resolve_backend(&self) -> Backend {
        self.backend.unwrap_or_else(Backend::fastest)
    }
}

#[derive(Args)]
pub struct DeviceFlags {
    #[command(flatten)]
    backend_flag: BackendFlag,
    /// Compute in half precision; GPUs only
    #[arg(id = "f16", long = "f16")]
    should_compute_in_f16: bool,
    /// Run a trained model in 8-bit integers: lower latency per query, at the cost of quantization error; CPUs only
    #[arg(id = "int8", long = "int8", conflicts_with = "f16")]
    pub should_compute_in_int8: bool,
}

impl DeviceFlags {
    /// Opens the GPU at `gpu_index`, or the CPU if the backend has no GPU.
    pub fn open_device(&self, gpu_index: usize) -> Result<Device> {
        let backend = self.backend_flag.resolve_backend();
        if self.should_compute_in_f16 {
            Ok(backend.get_half_precision_device_by_index(gpu_index)?)
        } else {
            Ok(backend.get_device_by_index(gpu_index)?)
        }
    }

    /// Opens the GPU at `gpu_index`, or the CPU, for training. Fails if `--f16` or `--int8` was passed.
    pub fn open_training_device(&self, gpu_index: usize) -> Result<Device> {
        ensure!(
            !self.should_compute_in_f16 && !self.should_compute_in_int8,
            "--f16 and --int8 are for inference, not for training"
        );
        self.open_device(gpu_index)
    }

    /// Loads the trained model at `model_or_run_path`, which is a model file or a run directory.
    pub fn load_grounder(&self, model_or_run_path: &Path) -> Result<Grounder> {
        let grounder = Grounder::load(resolve_trained_model_path(model_or_run_path)?, &self.open_device(0)?)?;
        Ok(if self.should_compute_in_int8 { grounder.in_int8()? } else { grounder })
    }
}

#[derive(Args)]
pub struct ShardFlag {
    /// Process only every N-th video, starting at the zero-based index I
    #[arg(long, value_name = "I/N", default_value = "0/1", value_parser = parse_shard)]
    shard: Shard,
}

impl ShardFlag {
    /// Returns the subset of `--shard` that is assigned to `world.rank`.
    pub fn select_rank_shard(&self, world: World) -> Shard {
        let rank_shard = Shard::new(world.rank, world.size).expect("`world.rank` is less than `world.size`");
        self.shard.subdivide(rank_shard)
    }
}

#[derive(Args)]
pub struct ModelOutputFlags {
    /// The model file to write
    #[arg(long = "out", value_name = "MODEL")]
    output_path: PathBuf,
    /// Store the weights as f16, which halves the file size
    #[arg(id = "f16", long = "f16")]
    should_store_in_f16: bool,
    /// Overwrite the file if it exists
    #[arg(id = "force", long = "force")]
    should_overwrite: bool,
}

impl ModelOutputFlags {
    /// Writes `model` to `output_path`.
    pub fn save_model(&self, model: &Model) -> Result<()> {
        let output_path = &self.output_path;
        output::check_output_path(output_path)?;
        ensure!(
            self.should_overwrite || !output_path.exists(),
            "{} exists; --force overwrites it",
            output_path.display()
        );
        model.save(
            output_path,
            if self.should_store_in_f16 { StoragePrecision::F16 } else { StoragePrecision::F32 },
        )?;
        output::print_note(format_args!(
            "wrote {} ({} parameters)",
            output_path.display(),
            model.count_parameters()
        ));
        Ok(())
    }
}

#[derive(Args)]
pub struct ArrayFlags {
    /// The array to read, if a feature file contains more than one
    #[arg(id = "key", long = "key", value_name = "NAME")]
    array_key: Option<String>,
    /// The first axis of a feature array is channels, not time
    #[arg(id = "channels_first", long = "channels-first")]
    is_channels_first: bool,
    /// One letter for each axis of a feature array: t for time, c for channels, x to average; such as xtc
    #[arg(id = "axes", long = "axes", value_name = "LETTERS", conflicts_with = "channels_first")]
    axis_letters: Option<String>,
}

impl ArrayFlags {
    pub fn to_options(&self) -> ArrayOptions {
        ArrayOptions {
            key: self.array_key.clone(),
            channels_first: self.is_channels_first,
            axes: self.axis_letters.clone(),
        }
    }
}

/// Selects one video's array in each file that `--features` names.
#[derive(Args)]
pub struct FeatureSelectionFlags {
    /// The video to read, if each FILE is a directory or an HDF5 file with more than one video
    #[arg(long = "id", value_name = "ID", requires = "features")]
    video_id: Option<String>,
    #[command(flatten)]
    array_flags: ArrayFlags,
}

impl FeatureSelectionFlags {
    /// Reads the selected video's features from `feature_path`.
    pub fn read_features(&self, feature_path: &Path) -> Result<Features> {
        let options = self.array_flags.to_options();
        match &self.video_id {
            Some(video_id) => Ok(FeatureStore::open(feature_path, options)?.read_video_features(video_id)?),
            None if feature_path.is_dir() => {
                bail!("{} is a directory; select a video with --id", feature_path.display())
            }
            None => Ok(read_features(feature_path, &options)?),
        }
    }

    /// Returns the path of the directory or file that contains all videos of the stream that is read from
    /// `feature_path`.
    pub fn get_stream_path<'a>(&self, feature_path: &'a Path) -> &'a Path {
        if self.video_id.is_some() { feature_path } else { feature_path.parent().unwrap_or(feature_path) }
    }
}

#[derive(Args)]
pub struct AnnotationFlags {
    /// Durations and categories: Charades_v1_*.csv, activity_net.v1-3.min.json, or a table of video and duration
    #[arg(id = "metadata", long = "metadata", value_name = "FILE")]
    metadata_paths: Vec<PathBuf>,
    /// The split to read, if the file or dataset contains more than one
    #[arg(id = "split", long = "split", value_name = "NAME")]
    pub split_name: Option<String>,
}

impl AnnotationFlags {
    /// Opens the dataset at `dataset_path`. Fails if `--metadata` was passed.
    pub fn open_dataset(&self, dataset_path: &Path) -> Result<Dataset> {
        ensure!(
            self.metadata_paths.is_empty(),
            "--metadata applies to an annotation file; a dataset lists its metadata in dataset.toml"
        );
        Ok(Dataset::open(dataset_path)?)
    }

    /// Reads the annotation file at `annotations_path`.
    pub fn read_annotations(&self, annotations_path: &Path) -> Result<Annotations> {
        let metadata = DatasetMetadata::read(&self.metadata_paths)?;
        Ok(Annotations::read(annotations_path, self.split_name.as_deref(), &metadata)?)
    }
}
