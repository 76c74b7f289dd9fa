//! Compares the dense head with the reference values that `benches/pytorch/make_dense_golden.py` writes.

mod support;

use burn::prelude::*;
use drft_core::head::HeadOutput;
use drft_core::loss::LossConfig;
use drft_core::nn::ForwardMode;
use drft_core::{Backend, Features, Grounder, Model, VideoFeatures};
use drft_train::Batch;
use ndarray::{ArrayD, Axis};
use support::{GoldenFixture, get_fixture_path};

/// The fixture names of the models with and without a span prior.
const CASE_NAMES: [&str; 2] = ["outlined", "no_outline"];

fn load_model(case_name: &str, device: &Device) -> Model {
    Model::load(get_fixture_path(&format!("golden/dense/{case_name}.model.safetensors")), device).unwrap()
}

/// Returns the reference batch of `fixture`, including the inputs that only the dense head uses.
fn load_dense_batch(fixture: &GoldenFixture, device: &Device) -> Batch {
    let load_matrix =
        |tensor_name: &str| -> Tensor<2> { Tensor::from_data(fixture.read_input(tensor_name), device) };
    let mut batch = fixture.load_batch(device);
    batch.videos.context_vectors =
        fixture.card.streams.iter().map(|stream| load_matrix(&format!("context.{}", stream.name))).collect();
    batch.videos.durations = load_matrix("seconds");
    batch.targets.absent_mask = load_matrix("absent");
    batch.targets.cropped_mask = load_matrix("cropped");
    batch
}

fn assert_outputs_and_losses_match_pytorch(backend: Backend) {
    let device = backend.device().unwrap();
    for case_name in CASE_NAMES {
        let fixture = GoldenFixture::open_for_backend(&format!("dense/{case_name}"), backend);
        let model = load_model(case_name, &device);
        let batch = load_dense_batch(&fixture, &device);
        let output = model.network.as_drft().unwrap().forward(
            &batch.videos,
            &batch.queries,
            &mut ForwardMode::new_inference(),
        );
        let HeadOutput::Dense(proposals) = &output.head_output else {
            panic!("case {case_name}: expected HeadOutput::Dense")
        };
        let mut activations = vec![
            ("start", proposals.start_times.clone()),
            ("end", proposals.end_times.clone()),
            ("log_shares", proposals.log_weights.clone()),
            ("matches", output.matcher_output.as_ref().unwrap().compute_logits()),
        ];
        activations
            .extend(output.span_log_priors.clone().map(|log_probabilities| ("outline", log_probabilities)));
        assert_eq!(activations.len(), fixture.count_tensors("eval."));
        for (tensor_name, actual_tensor) in activations {
            fixture.assert_close(
                tensor_name,
                actual_tensor,
                &fixture.read_array(&format!("eval.{tensor_name}")),
                1e-4,
            );
        }

        let head_loss_config =
            LossConfig { attention_diversity_weight: 0.0, contrastive_weight: 0.0, ..LossConfig::default() };
        let losses =
            model.network.as_drft().unwrap().compute_losses(&output, &batch.targets, &head_loss_config);
        assert_eq!(losses.terms.len(), fixture.count_tensors("loss."));
        for (tensor_name, actual_tensor) in losses.terms {
            fixture.assert_close(
                tensor_name,
                actual_tensor,
                &fixture.read_array(&format!("loss.{tensor_name}")),
                1e-4,
            );
        }
    }
}

/// Returns the slice of the tensor `tensor_name` for the batch item at `batch_index`.
fn read_batch_item(fixture: &GoldenFixture, tensor_name: &str, batch_index: usize) -> ArrayD<f32> {
    fixture.read_array(tensor_name).index_axis(Axis(0), batch_index).to_owned()
}

/// Returns the raw video features of the batch item at `batch_index`.
fn read_video(fixture: &GoldenFixture, batch_index: usize) -> VideoFeatures {
    let mut video =
        VideoFeatures::new(f64::from(read_batch_item(fixture, "batch.seconds", batch_index).sum()));
    for stream in &fixture.card.streams {
        let values = read_batch_item(fixture, &format!("batch.rows.{}", stream.name), batch_index)
            .iter()
            .copied()
            .collect();
        video = video.with_stream(&stream.name, Features::new(values, stream.dim).unwrap());
    }
    video
}

/// Returns the query text of the batch item at `batch_index`.
fn read_query(fixture: &GoldenFixture, batch_index: usize) -> String {
    let token_ids = read_batch_item(fixture, "batch.tokens", batch_index);
    let words: Vec<String> =
        token_ids.iter().filter(|&&token_id| token_id > 0.0).map(|token_id| format!("w{token_id}")).collect();
    words.join(" ")
}

/// Runs only on the CPU: ranking runs on the host, and TF32 rounding could reorder candidates whose
/// scores differ by less than its rounding error.
#[test]
fn ranked_answers_match_pytorch() {
    let device = Backend::Cpu.device().unwrap();
    for case_name in CASE_NAMES {
        let fixture = GoldenFixture::open_for_backend(&format!("dense/{case_name}"), Backend::Cpu);
        let top_k = fixture.read_array("answer.scores").shape()[1];
        let grounder = Grounder::new(&load_model(case_name, &device)).with_top(top_k);
        for batch_index in 0..fixture.read_array("answer.presence").len() {
            let video = read_video(&fixture, batch_index);
            let answer = grounder.encode(&video).unwrap().find(&read_query(&fixture, batch_index)).unwrap();
            let boundary_times =
                answer.moments.iter().flat_map(|moment| [moment.span.start, moment.span.end]);
            let answer_fields: [(&str, Vec<f32>); 5] = [
                ("moments", boundary_times.map(|time| (time / video.duration()) as f32).collect()),
                ("scores", answer.moments.iter().map(|moment| moment.score.unwrap() as f32).collect()),
                ("presence", vec![answer.presence.unwrap() as f32]),
                ("relevance", answer.relevance.clone()),
                ("attention", answer.temporal_attention.clone()),
            ];
            assert_eq!(answer_fields.len(), fixture.count_tensors("answer."));
            for (tensor_name, values) in answer_fields {
                let actual_tensor = Tensor::<1>::from_data(&values[..], &device);
                let expected_array = read_batch_item(&fixture, &format!("answer.{tensor_name}"), batch_index);
                fixture.assert_close(
                    &format!("{tensor_name} of query {batch_index}"),
                    actual_tensor,
                    &expected_array,
                    1e-4,
                );
            }
        }
    }
}

/// Defines a module `$module` that runs the backend-dependent test on `Backend::$backend`.
macro_rules! define_backend_tests {
    ($module:ident, $backend:ident) => {
        mod $module {
            #[test]
            fn outputs_and_losses_match_pytorch() {
                super::assert_outputs_and_losses_match_pytorch(super::Backend::$backend)
            }
        }
    };
}

define_backend_tests!(cpu, Cpu);
#[cfg(feature = "ndarray")]
define_backend_tests!(on_ndarray, NdArray);
#[cfg(feature = "wgpu")]
define_backend_tests!(wgpu, Wgpu);
#[cfg(feature = "cuda")]
define_backend_tests!(cuda, Cuda);
