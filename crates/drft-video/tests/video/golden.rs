//! Compares each network with the f64 output of its reference PyTorch code, on synthetic weights and inputs.

use std::collections::BTreeMap;

use burn::prelude::*;
use drft_nn::file::Checkpoint;
use drft_video::FlowEstimator;
use drft_video::clip::{C3d, C3dClassifier, I3d};
use drft_video::depth::Midas;
use drft_video::flow::Raft;
use safetensors::SafeTensors;

use crate::get_fixture_path;
use crate::synthetic::{
    SyntheticCheckpoint, generate_texture, generate_uniform_values, get_test_device, parse_integers,
};

/// The allowed error, relative to the largest magnitude in the expected tensor.
const RELATIVE_TOLERANCE: f32 = 1e-4;
const ZERO_SHIFT: [f64; 2] = [0.0; 2];

/// Every `sample_stride`-th element of a channels-first tensor.
struct SampledTensor {
    shape: Vec<usize>,
    sample_stride: usize,
    values: Vec<f32>,
}

/// Compares activations with the expected tensors of one model, and accumulates the mismatches.
struct GoldenChecker {
    unchecked_tensors: BTreeMap<String, SampledTensor>,
    mismatch_messages: Vec<String>,
}

fn copy_tensor_values(tensor: Tensor<4>) -> Vec<f32> {
    tensor.into_data().iter::<f32>().collect()
}

/// Returns a description of the largest error if it exceeds `RELATIVE_TOLERANCE` times the largest magnitude in
/// `expected`.
fn find_mismatch(actual: &[f32], expected: &[f32]) -> Option<String> {
    assert_eq!(actual.len(), expected.len());
    let tolerance = RELATIVE_TOLERANCE
        * expected.iter().fold(0f32, |max_magnitude, value| max_magnitude.max(value.abs()));
    let absolute_errors = actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).abs());
    let max_error = absolute_errors.max_by(f32::total_cmp).unwrap();
    (max_error.is_nan() || max_error > tolerance)
        .then(|| format!("maximum absolute error {max_error} exceeds tolerance {tolerance}"))
}

fn remove_unit_dims(dims: &[usize]) -> Vec<usize> {
    dims.iter().copied().filter(|&length| length > 1).collect()
}

impl GoldenChecker {
    fn open(model_name: &str) -> Self {
        let bytes = std::fs::read(get_fixture_path(&format!("{model_name}.golden.safetensors"))).unwrap();
        let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
        let metadata = header.metadata().clone().unwrap();
        let mut unchecked_tensors = BTreeMap::new();
        for (tensor_name, tensor) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
            let mut shape = parse_integers(&metadata[&tensor_name]);
            let sample_stride = shape.pop().unwrap();
            let (elements, _) = tensor.data().as_chunks::<4>();
            let values = elements.iter().map(|&element| f32::from_le_bytes(element)).collect();
            unchecked_tensors.insert(tensor_name, SampledTensor { shape, sample_stride, values });
        }
        Self { unchecked_tensors, mismatch_messages: Vec::new() }
    }

    /// Compares the channels-first tensor `actual` with the expected tensor `tensor_name`, if there is one.
    fn check_tensor(&mut self, tensor_name: &str, actual: Tensor<4>) {
        let Some(expected) = self.unchecked_tensors.remove(tensor_name) else { return };
        assert_eq!(
            remove_unit_dims(&actual.dims()),
            remove_unit_dims(&expected.shape),
            "tensor {tensor_name} must have the shape of the golden tensor"
        );
        let actual: Vec<f32> =
            copy_tensor_values(actual).into_iter().step_by(expected.sample_stride).collect();
        if let Some(mismatch_message) = find_mismatch(&actual, &expected.values) {
            self.mismatch_messages.push(format!("{tensor_name}: {mismatch_message}"));
        }
    }

    fn check_images(&mut self, tensor_name: &str, actual: &Tensor<4>) {
        self.check_tensor(tensor_name, actual.clone().permute([0, 3, 1, 2]));
    }

    fn check_clip(&mut self, case_name: &str, tensor_name: &str, actual: &Tensor<4>) {
        self.check_tensor(&format!("{case_name}.{tensor_name}"), actual.clone().permute([3, 0, 1, 2]));
    }

    #[track_caller]
    fn assert_all_tensors_match(self) {
        assert!(
            self.mismatch_messages.is_empty(),
            "mismatches in order of computation:\n{}",
            self.mismatch_messages.join("\n")
        );
        let unchecked_names: Vec<_> = self.unchecked_tensors.keys().collect();
        assert!(unchecked_names.is_empty(), "expected tensors were not computed: {unchecked_names:?}");
    }
}

#[test]
fn synthetic_data_matches_reference_values() {
    let assert_approx_equal = |actual: f32, expected: f32| {
        assert!((actual - expected).abs() < 1e-6, "got {actual}, expected {expected}")
    };
    assert_approx_equal(generate_uniform_values("conv1.weight").nth(1).unwrap() as f32, 0.490_323_4);
    let weight = SyntheticCheckpoint::new("c3d").read_values("conv1.weight", &[64, 3, 3, 3, 3]).unwrap();
    assert_approx_equal(weight[2], -0.238_715_8);
    let texture = copy_tensor_values(generate_texture("input.i3d", [3, 4, 5, 3], ZERO_SHIFT));
    assert_approx_equal(texture[((2 * 4 + 3) * 5 + 4) * 3 + 1], -0.278_556);
}

fn assert_raft_matches_reference(model_name: &str) {
    let mut checker = GoldenChecker::open(model_name);
    let raft = Raft::load(&SyntheticCheckpoint::new(model_name), 4, &get_test_device()).unwrap();
    let frame_pair =
        [ZERO_SHIFT, [5.5, -3.25]].map(|shift| generate_texture("input.raft", [1, 136, 168, 3], shift));
    let flow = raft.forward(Tensor::cat(frame_pair.to_vec(), 0), &mut |tensor_name, activation| {
        checker.check_images(tensor_name, activation)
    });
    checker.check_images("flow", &flow);
    checker.assert_all_tensors_match();
}

#[test]
fn raft_full_matches_reference() {
    assert_raft_matches_reference("raft");
}

#[test]
fn raft_small_matches_reference() {
    assert_raft_matches_reference("raft_small");
}

/// Covers batching and padding, which the golden files omit: they have one pair whose size is a multiple of 8.
#[test]
fn batched_flow_matches_pairwise_flow() {
    for (model_name, pair_count) in [("raft_small", 5), ("raft", 2)] {
        let raft = Raft::load(&SyntheticCheckpoint::new(model_name), 2, &get_test_device()).unwrap();
        let frames = generate_texture("frames", [pair_count + 1, 70, 133, 3], ZERO_SHIFT);
        let batched_flow = raft.flow(frames.clone());
        assert_eq!(batched_flow.dims(), [pair_count, 70, 133, 2]);
        let pairwise_flow: Vec<f32> = (0..pair_count)
            .flat_map(|pair_index| copy_tensor_values(raft.flow(frames.clone().narrow(0, pair_index, 2))))
            .collect();
        assert_eq!(
            find_mismatch(&copy_tensor_values(batched_flow), &pairwise_flow),
            None,
            "batched flow of {model_name}"
        );
    }
}

#[test]
fn midas_small_matches_reference() {
    let mut checker = GoldenChecker::open("midas_small");
    let midas = Midas::load(&SyntheticCheckpoint::new("midas_small"), &get_test_device()).unwrap();
    let image = generate_texture("input.midas", [1, 96, 128, 3], ZERO_SHIFT) * 3.0;
    let depth =
        midas.forward(image, &mut |tensor_name, activation| checker.check_images(tensor_name, activation));
    checker.check_images("depth", &depth);
    checker.assert_all_tensors_match();
}

fn assert_i3d_matches_reference(model_name: &str, channel_count: usize) {
    let mut checker = GoldenChecker::open(model_name);
    let i3d = I3d::load(&SyntheticCheckpoint::new(model_name), channel_count, &get_test_device()).unwrap();
    for (case_name, dims) in [("small", [18, 45, 62, channel_count]), ("full", [16, 224, 224, channel_count])]
    {
        let clip = generate_texture("input.i3d", dims, ZERO_SHIFT);
        let features = i3d.forward(clip, &mut |tensor_name, activation| {
            checker.check_clip(case_name, tensor_name, activation)
        });
        checker.check_clip(case_name, "features", &features);
        checker.check_clip(case_name, "logits", &i3d.compute_logits(features));
    }
    checker.assert_all_tensors_match();
}

#[test]
fn i3d_rgb_matches_reference() {
    assert_i3d_matches_reference("i3d_rgb", 3);
}

#[test]
fn i3d_flow_matches_reference() {
    assert_i3d_matches_reference("i3d_flow", 2);
}

#[test]
fn i3d_charades_matches_reference() {
    assert_i3d_matches_reference("i3d_charades", 3);
}

#[test]
fn c3d_matches_reference() {
    let mut checker = GoldenChecker::open("c3d");
    let checkpoint = SyntheticCheckpoint::new("c3d");
    let device = get_test_device();
    let c3d = C3d::load(&checkpoint, &device).unwrap();
    let small_clip = generate_texture("input.c3d", [16, 36, 52, 3], ZERO_SHIFT);
    drop(c3d.forward_backbone(small_clip, &mut |tensor_name, activation| {
        checker.check_clip("small", tensor_name, activation)
    }));
    let full_clip = generate_texture("input.c3d", [16, 112, 112, 3], ZERO_SHIFT);
    let features = c3d.forward(full_clip, &mut |tensor_name, activation| {
        checker.check_clip("full", tensor_name, activation)
    });
    let classifier = C3dClassifier::load(&checkpoint, &device).unwrap();
    let logits = classifier.forward(features, &mut |tensor_name, activation| {
        checker.check_clip("full", tensor_name, activation)
    });
    checker.check_clip("full", "fc8", &logits);
    checker.assert_all_tensors_match();
}
