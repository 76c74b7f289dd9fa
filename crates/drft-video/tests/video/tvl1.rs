//! Tests TV-L1 flow on synthetic textures, and the recipe keys of the flow stream.

use burn::Tensor;
use drft_base::{FlowMethod, FlowQuantization, Recipe};
use drft_nn::ops::copy_to_host;
use drft_video::flow::Tvl1;
use drft_video::{FlowEstimator, load_recipe};

use crate::synthetic::generate_texture;

const FRAME_DIMS: [usize; 4] = [1, 48, 60, 3];

/// Returns the flow between consecutive copies of one texture, each translated by one of `shifts` in pixels.
fn estimate_translation_flow(shifts: &[[f64; 2]]) -> Vec<f32> {
    let frames = shifts.iter().map(|&shift| generate_texture("input.tvl1", FRAME_DIMS, shift)).collect();
    copy_to_host(Tvl1 { iteration_count: 1 }.flow(Tensor::cat(frames, 0)))
}

#[test]
fn flow_matches_the_translation_of_each_pair() {
    let flow = estimate_translation_flow(&[[0.0, 0.0], [2.5, -1.25], [1.5, 0.75]]);
    let (vectors, _) = flow.as_chunks::<2>();
    let pixel_count = FRAME_DIMS[1] * FRAME_DIMS[2];
    assert_eq!(vectors.len(), 2 * pixel_count);
    let expected_vectors: [[f32; 2]; 2] = [[2.5, -1.25], [-1.0, 2.0]];
    for (pair_vectors, [expected_x, expected_y]) in vectors.chunks_exact(pixel_count).zip(expected_vectors) {
        let accurate_vector_count =
            pair_vectors.iter().filter(|[x, y]| (x - expected_x).hypot(y - expected_y) < 0.2).count();
        assert!(
            accurate_vector_count > pixel_count * 3 / 4,
            "{accurate_vector_count} of {pixel_count} vectors are near ({expected_x}, {expected_y})"
        );
    }
}

#[test]
fn flow_between_identical_frames_is_zero() {
    assert!(estimate_translation_flow(&[[0.0, 0.0]; 2]).iter().all(|&value| value == 0.0));
}

#[test]
fn recipe_without_flow_keys_uses_raft_with_offset_quantization_and_serializes_unchanged() {
    let stored_json = serde_json::json!({
        "streams": ["rgb", "flow", "depth"], "fps": 12.0, "framing": "whole", "short_side": 160, "crop": 160,
        "window": 16, "stride": 6, "placement": "even", "encoder": "i3d", "small_raft": true,
        "flow_iterations": 6, "weights": {},
    });
    let stored_recipe: Recipe = serde_json::from_value(stored_json.clone()).unwrap();
    assert_eq!(stored_recipe.flow_method, FlowMethod::Raft);
    assert_eq!(stored_recipe.flow_quantization, FlowQuantization::Offset);
    let mismatch_description = load_recipe("fast").unwrap().describe_mismatch(&stored_recipe).unwrap();
    assert_eq!(mismatch_description, "another recipe (flow_quantization is Offset, expected Symmetric)");
    // The serialized recipe is the key of its index entries.
    assert_eq!(serde_json::to_value(&stored_recipe).unwrap(), stored_json);
}

#[test]
fn flow_method_affects_only_the_flow_stream() {
    let raft_recipe = load_recipe("fast").unwrap();
    let tvl1_recipe = load_recipe("fast-tvl1").unwrap();
    assert_eq!(tvl1_recipe.networks(), ["i3d-rgb", "i3d-flow", "midas"]);
    assert_eq!(serde_json::to_value(&tvl1_recipe).unwrap()["flow_method"], "tvl1");
    assert!(raft_recipe.describe_mismatch(&tvl1_recipe).unwrap().contains("flow_method"));
    let recipe_without_flow = tvl1_recipe.select_streams(&["rgb".into(), "depth".into()]).unwrap();
    assert_eq!(raft_recipe.describe_mismatch(&recipe_without_flow), None);
}
