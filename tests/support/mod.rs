//! Reads the golden files that `benches/pytorch/make_golden.py` writes.
#![allow(dead_code, reason = "each test binary uses a subset of this module")]

mod key_map;

use std::path::{Path, PathBuf};

use burn::prelude::*;
use drft_core::base::{Preparation, Stream, Vocabulary};
use drft_core::loss::{ContrastivePairs, ContrastiveSample, LossConfig, Targets};
use drft_core::{Backend, Model, ModelCard, NetworkOutput, QueryBatch, VideoBatch, file};
use drft_train::Batch;
use ndarray::ArrayD;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

/// Returns the path of the file at `relative_path` in `tests/fixtures`.
pub fn get_fixture_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(relative_path)
}

/// The weights, inputs and expected outputs of one PyTorch reference case.
pub struct GoldenFixture {
    file_bytes: Vec<u8>,
    pub card: ModelCard,
    pub loss_config: LossConfig,
    /// The multiplier of every tolerance: 1 for backends with full f32 precision.
    tolerance_scale: f32,
}

impl GoldenFixture {
    /// Opens `tests/fixtures/golden/{case_name}.safetensors`, with the tolerances of full f32 precision.
    pub fn open(case_name: &str) -> Self {
        let file_bytes = std::fs::read(get_fixture_path(&format!("golden/{case_name}.safetensors"))).unwrap();
        let (_, header) = SafeTensors::read_metadata(&file_bytes).unwrap();
        let metadata = header.metadata().clone().unwrap();
        let mut config: serde_json::Map<_, _> = serde_json::from_str(&metadata["config"]).unwrap();

        // Remove the keys that are not fields of `ModelConfig`.
        let to_usize = |json_value: &Value| json_value.as_u64().unwrap() as usize;
        let vocabulary_size = to_usize(&config.remove("vocab").unwrap());
        let segment_count = to_usize(&config.remove("segments").unwrap());
        let stream_dims = config.remove("streams").unwrap();
        let has_sigmoid_output = config.remove("sigmoid_output").unwrap() == true;
        let overlap = config.remove("dqa_lambda").unwrap();
        let temperature = config.remove("temperature").unwrap();

        let streams: Vec<_> = stream_dims
            .as_object()
            .unwrap()
            .iter()
            .map(|(stream_name, dim)| Stream::new(stream_name, to_usize(dim)))
            .collect();
        config.insert("anchor".into(), json!(streams[0].name));
        config.insert("output".into(), json!(if has_sigmoid_output { "sigmoid" } else { "relu" }));
        let words: Vec<_> =
            (Vocabulary::RESERVED_ID_COUNT..vocabulary_size).map(|token_id| format!("w{token_id}")).collect();
        let card = ModelCard {
            config: serde_json::from_value(config.into()).unwrap(),
            preparation: Preparation { segment_count, ..Preparation::default() },
            vocabulary: words.into(),
            streams,
            ..ModelCard::default()
        };
        let loss_config =
            serde_json::from_value(json!({"overlap": overlap, "temperature": temperature})).unwrap();
        Self { file_bytes, card, loss_config, tolerance_scale: 1.0 }
    }

    /// Opens `case_name` with the tolerances of `backend`, and prints the case name to identify it in a failure.
    pub fn open_for_backend(case_name: &str, backend: Backend) -> Self {
        println!("{case_name}");
        // CUDA uses TF32 for f32 matrix multiplication.
        let tolerance_scale = if backend == Backend::Cuda { 20.0 } else { 1.0 };
        Self { tolerance_scale, ..Self::open(case_name) }
    }

    /// Returns the number of tensors whose name starts with `name_prefix`.
    pub fn count_tensors(&self, name_prefix: &str) -> usize {
        SafeTensors::deserialize(&self.file_bytes)
            .unwrap()
            .names()
            .iter()
            .filter(|tensor_name| tensor_name.starts_with(name_prefix))
            .count()
    }

    /// Returns the tensor `tensor_name`, converted to f32.
    pub fn read_array(&self, tensor_name: &str) -> ArrayD<f32> {
        let tensor = SafeTensors::deserialize(&self.file_bytes).unwrap().tensor(tensor_name).unwrap();
        let decode_value = |&element_bytes: &[u8; 4]| {
            if tensor.dtype() == Dtype::I32 {
                i32::from_le_bytes(element_bytes) as f32
            } else {
                f32::from_le_bytes(element_bytes)
            }
        };
        let (elements, _) = tensor.data().as_chunks::<4>();
        ArrayD::from_shape_vec(tensor.shape(), elements.iter().map(decode_value).collect()).unwrap()
    }

    /// Returns the tensor in `group_name` that corresponds to the parameter `burn_name`, in the Burn model's layout.
    pub fn read_parameter(&self, group_name: &str, burn_name: &str) -> ArrayD<f32> {
        let pytorch_name = key_map::to_pytorch_name(burn_name, &self.card.stream_names());
        let array = self.read_array(&format!("{group_name}.{pytorch_name}"));
        let is_embedding_table = burn_name.ends_with("embedding") || burn_name.ends_with("position");
        if is_embedding_table { array } else { array.reversed_axes() }
    }

    /// Returns the input tensor `batch.{tensor_name}`.
    pub fn read_input(&self, tensor_name: &str) -> TensorData {
        let array = self.read_array(&format!("batch.{tensor_name}"));
        let values: Vec<f32> = array.iter().copied().collect();
        TensorData::new(values, array.shape().to_vec())
    }

    /// Returns a model with the reference weights.
    pub fn load_model(&self, device: &Device) -> Model {
        let initial_model = Model::new(self.card.clone(), 0, device).unwrap();
        assert_eq!(file::collect_shapes(&initial_model.network).len(), self.count_tensors("weight."));
        let network = file::replace_tensors(initial_model.network, |tensor_name, dims, device| {
            let array = self.read_parameter("weight", tensor_name);
            assert_eq!(array.shape(), dims, "{tensor_name}: shape mismatch");
            Ok::<_, ()>(Some(Tensor::from_data(array.iter().copied().collect::<Vec<_>>().as_slice(), device)))
        });
        Model { network: network.unwrap(), ..initial_model }
    }

    /// Returns the reference batch. The inputs that only the dense head uses are filled with ones.
    pub fn load_batch(&self, device: &Device) -> Batch {
        let contrastive_samples: Vec<_> = self
            .read_array("batch.video")
            .into_iter()
            .zip(self.read_array("batch.category"))
            .map(|(video_index, category_index)| ContrastiveSample {
                video_index: video_index as usize,
                category_index: (category_index >= 0.0).then_some(category_index as usize),
            })
            .collect();
        let batch_size = contrastive_samples.len();
        let create_ones_matrix = |column_count: usize| -> Tensor<2> {
            let values = vec![1f32; batch_size * column_count];
            Tensor::from_data(TensorData::new(values, [batch_size, column_count]), device)
        };
        let streams = &self.card.streams;
        let features = streams
            .iter()
            .map(|stream| Tensor::from_data(self.read_input(&format!("features.{}", stream.name)), device));
        Batch {
            videos: VideoBatch {
                features: features.collect(),
                mask: Tensor::from_data(self.read_input("segment_mask"), device),
                context_vectors: streams.iter().map(|stream| create_ones_matrix(stream.dim)).collect(),
                durations: create_ones_matrix(1),
            },
            queries: QueryBatch {
                token_ids: Tensor::from_data(self.read_input("tokens").convert::<i32>(), device),
                word_embeddings: None,
                video_indices: None,
                mask: Tensor::from_data(self.read_input("word_mask"), device),
            },
            targets: Targets {
                spans: Tensor::from_data(self.read_input("target"), device),
                foreground_mask: Tensor::from_data(self.read_input("inside"), device),
                absent_mask: create_ones_matrix(batch_size),
                cropped_mask: create_ones_matrix(1),
                contrastive_pairs: ContrastivePairs::new(&contrastive_samples, device),
            },
            seed: 0,
        }
    }

    /// Asserts that `max|actual - expected| <= tolerance_scale * (relative_tolerance * max|expected| + 1e-6)`.
    #[track_caller]
    pub fn assert_close<const D: usize>(
        &self,
        tensor_name: &str,
        actual: Tensor<D>,
        expected: &ArrayD<f32>,
        relative_tolerance: f32,
    ) {
        let actual: Vec<f32> = actual.into_data().iter().collect();
        assert_eq!(actual.len(), expected.len(), "{tensor_name}: element count mismatch");
        let max_magnitude = expected.iter().map(|value| value.abs()).fold(0f32, f32::max);
        let tolerance = self.tolerance_scale * (relative_tolerance * max_magnitude + 1e-6);
        for (actual, expected) in actual.iter().zip(expected) {
            assert!(
                (actual - expected).abs() <= tolerance,
                "{tensor_name}: got {actual}, expected {expected} within {tolerance}"
            );
        }
    }

    /// Asserts that every activation in `output` matches the reference tensor in `group_name`.
    pub fn assert_output(&self, group_name: &str, output: &NetworkOutput) {
        let head_output = output.head_output.as_regression().unwrap();
        let mut activations: Vec<(String, Tensor<1>)> = vec![
            ("words".into(), output.encoded_text.word_features.clone().reshape([-1])),
            ("sentence".into(), output.encoded_text.sentence_embedding.clone().reshape([-1])),
            ("fused".into(), output.fused_features.clone().reshape([-1])),
            ("span".into(), head_output.span.clone().reshape([-1])),
            ("attention".into(), head_output.attention.clone().reshape([-1])),
        ];
        if let Some(weights) = &output.fusion_weights {
            activations.push(("fusion_weights".into(), weights.clone().reshape([-1])));
        }
        for (stream_name, stream_output) in self.card.stream_names().iter().zip(&output.stream_outputs) {
            activations.push((format!("stream.{stream_name}"), stream_output.features.clone().reshape([-1])));
            activations.push((
                format!("word_weights.{stream_name}"),
                stream_output.word_attention.clone().reshape([-1]),
            ));
        }
        assert_eq!(activations.len(), self.count_tensors(group_name));
        for (activation_name, actual) in activations {
            let tensor_name = format!("{group_name}.{activation_name}");
            self.assert_close(&tensor_name, actual, &self.read_array(&tensor_name), 1e-4);
        }
    }
}
