//! Compares the model with reference values from PyTorch, on every enabled backend.

mod support;

use burn::module::{ModuleVisitor, Param};
use burn::prelude::*;
use burn::tensor::Gradients;
use drft_core::nn::ForwardMode;
use drft_core::{Backend, Features, Grounder, QueryBatch, VideoBatch, VideoFeatures, file};
use drft_train::{Config, Trainer};
use support::{GoldenFixture, get_fixture_path};

/// The cases that include reference values for training.
const TRAINING_CASE_NAMES: [&str; 3] = ["one_stream", "two_streams", "three_streams"];
/// The cases that have reference values only for inference.
const ABLATION_CASE_NAMES: [&str; 5] =
    ["averaged", "no_co_attention", "unshared_anchor", "equal_weights", "flow_anchor"];

fn assert_outputs_match_pytorch(backend: Backend) {
    let device = backend.device().unwrap();
    for case_name in TRAINING_CASE_NAMES.into_iter().chain(ABLATION_CASE_NAMES) {
        let fixture = GoldenFixture::open_for_backend(case_name, backend);
        let model = fixture.load_model(&device);
        let batch = fixture.load_batch(&device);
        // The third pass uses the weight transforms that the second pass cached.
        for _ in 0..3 {
            let output = model.network.as_drft().unwrap().forward(
                &batch.videos,
                &batch.queries,
                &mut ForwardMode::new_inference(),
            );
            fixture.assert_output("eval", &output);
        }
    }
}

/// Collects the flattened gradient of each tensor of a module, in traversal order. Buffers have no gradient.
struct GradientCollector<'a> {
    gradients: &'a Gradients,
    collected_gradients: Vec<Option<Tensor<1>>>,
}

impl ModuleVisitor for GradientCollector<'_> {
    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        self.collected_gradients
            .push(parameter.val().grad(self.gradients).map(|gradient| gradient.reshape([-1])));
    }
}

fn assert_losses_gradients_and_running_statistics_match_pytorch(backend: Backend) {
    let device = backend.device().unwrap();
    for case_name in TRAINING_CASE_NAMES {
        let fixture = GoldenFixture::open_for_backend(case_name, backend);
        let network = fixture.load_model(&device).network.as_drft().unwrap().clone().train();
        let batch = fixture.load_batch(&device.clone().autodiff());
        let output = network.forward(&batch.videos, &batch.queries, &mut ForwardMode::new_training(0));
        fixture.assert_output("train", &output);

        let losses = network.compute_losses(&output, &batch.targets, &fixture.loss_config);
        assert_eq!(losses.terms.len() + 1, fixture.count_tensors("loss."));
        for (loss_name, loss) in losses.terms.into_iter().chain([("total", losses.total.clone())]) {
            fixture.assert_close(loss_name, loss, &fixture.read_array(&format!("loss.{loss_name}")), 1e-4);
        }

        let gradients = losses.total.backward();
        let mut gradient_collector =
            GradientCollector { gradients: &gradients, collected_gradients: Vec::new() };
        network.visit(&mut gradient_collector);
        assert_eq!(
            gradient_collector.collected_gradients.iter().flatten().count(),
            fixture.count_tensors("grad.")
        );
        for (tensor, gradient) in
            file::collect_tensors(&network).into_iter().zip(gradient_collector.collected_gradients)
        {
            let tensor_name = &tensor.name;
            match gradient {
                Some(gradient) => fixture.assert_close(
                    tensor_name,
                    gradient,
                    &fixture.read_parameter("grad", tensor_name),
                    5e-4,
                ),
                None => fixture.assert_close(
                    tensor_name,
                    tensor.values,
                    &fixture.read_parameter("buffer", tensor_name),
                    1e-4,
                ),
            }
        }
    }
}

fn assert_five_adam_steps_match_pytorch(backend: Backend) {
    const PARAMETER_NAME: &str = "text.layers.0.forward.weight_hh";
    let get_parameter = |trainer: &Trainer| {
        let tensors = file::collect_tensors(&trainer.snapshot_model().network);
        tensors.into_iter().find(|tensor| tensor.name == PARAMETER_NAME).unwrap().values
    };
    let device = backend.device().unwrap();
    for case_name in TRAINING_CASE_NAMES {
        let fixture = GoldenFixture::open_for_backend(case_name, backend);
        let config = Config { loss: fixture.loss_config.clone(), ..Config::load("paper-charades").unwrap() };
        let mut trainer = Trainer::new(fixture.load_model(&device), &config, 5);
        let initial_values = get_parameter(&trainer);
        let total_losses =
            (0..5).map(|_| trainer.run_step(fixture.load_batch(&device.clone().autodiff())).total).collect();
        fixture.assert_close(
            "total losses",
            Tensor::cat(total_losses, 0),
            &fixture.read_array("adam.totals"),
            1e-4,
        );
        let parameter_update = get_parameter(&trainer) - initial_values;
        fixture.assert_close(
            "parameter update",
            parameter_update,
            &fixture.read_array("adam.moved").reversed_axes(),
            1e-2,
        );
    }
}

fn assert_output_is_invariant_to_batching_and_word_padding(backend: Backend) {
    let device = backend.device().unwrap();
    let fixture = GoldenFixture::open_for_backend("three_streams", backend);
    let model = fixture.load_model(&device);
    let batch = fixture.load_batch(&device);
    let expected_spans = fixture.read_array("eval.span");
    for (batch_index, word_mask) in fixture.read_array("batch.word_mask").outer_iter().enumerate() {
        let select_row = |matrix: &Tensor<2>| matrix.clone().narrow(0, batch_index, 1);
        let video = VideoBatch {
            features: batch
                .videos
                .features
                .iter()
                .map(|stream_features| stream_features.clone().narrow(0, batch_index, 1))
                .collect(),
            mask: select_row(&batch.videos.mask),
            context_vectors: batch.videos.context_vectors.iter().map(select_row).collect(),
            durations: select_row(&batch.videos.durations),
        };
        let expected_span = expected_spans.index_axis(ndarray::Axis(0), batch_index).to_owned();
        for word_count in [word_mask.sum() as usize, word_mask.len()] {
            let query_slice = s![batch_index..batch_index + 1, ..word_count];
            let queries = QueryBatch {
                video_indices: None,
                token_ids: batch.queries.token_ids.clone().slice(query_slice),
                word_embeddings: None,
                mask: batch.queries.mask.clone().slice(query_slice),
            };
            let output =
                model.network.as_drft().unwrap().forward(&video, &queries, &mut ForwardMode::new_inference());
            fixture.assert_close(
                "span",
                output.head_output.as_regression().unwrap().span.clone(),
                &expected_span,
                1e-5,
            );
        }
    }
}

/// Compares batched inference on `backend` with unbatched inference on the CPU, which `dense_golden.rs` compares
/// with PyTorch.
fn assert_dense_head_matches_cpu_backend(backend: Backend) {
    let fixture = GoldenFixture::open_for_backend("one_stream", backend);
    let model_path = get_fixture_path("stored/v1/outlined/best.safetensors");
    let grounder = Grounder::load(&model_path, &backend.device().unwrap()).unwrap();
    let cpu_grounder = Grounder::load(&model_path, &Device::flex()).unwrap();
    let mut video = VideoFeatures::new(12.0);
    for stream in &cpu_grounder.model().card.streams {
        let values = (0..20 * stream.dim)
            .map(|value_index| (0.01 * (value_index * value_index) as f32).sin())
            .collect();
        video = video.with_stream(&stream.name, Features::new(values, stream.dim).unwrap());
    }
    let queries = ["a person opens the door", "waves"];
    for (answer, query) in grounder.encode(&video).unwrap().find_all(&queries).unwrap().iter().zip(queries) {
        let expected_relevance = cpu_grounder.encode(&video).unwrap().find(query).unwrap().relevance;
        let actual_relevance = Tensor::<1>::from_data(&answer.relevance[..], &Device::flex());
        fixture.assert_close(
            "relevance",
            actual_relevance,
            &ndarray::Array1::from(expected_relevance).into_dyn(),
            1e-4,
        );
    }
}

/// Defines a module `$module` that runs each assertion function as a test on `Backend::$backend`.
macro_rules! define_backend_tests {
    ($module:ident, $backend:ident) => {
        define_backend_tests!($module, $backend:
            outputs_match_pytorch => assert_outputs_match_pytorch
            losses_gradients_and_running_statistics_match_pytorch => assert_losses_gradients_and_running_statistics_match_pytorch
            five_adam_steps_match_pytorch => assert_five_adam_steps_match_pytorch
            output_is_invariant_to_batching_and_word_padding => assert_output_is_invariant_to_batching_and_word_padding
            dense_head_matches_cpu_backend => assert_dense_head_matches_cpu_backend
        );
    };
    ($module:ident, $backend:ident: $($test_name:ident => $assertion:ident)*) => {
        mod $module {
            $(#[test] fn $test_name() { super::$assertion(super::Backend::$backend) })*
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
