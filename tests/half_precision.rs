//! Tests f16 inference on each GPU backend.
//!
//! This is a separate test binary because a device's precision can be set only once per process.
#![cfg(any(feature = "wgpu", feature = "cuda"))]

mod support;

use drft_core::Backend;
use drft_core::nn::ForwardMode;
use support::GoldenFixture;

fn assert_f16_spans_match_pytorch(backend: Backend) {
    let fixture = GoldenFixture::open("three_streams");
    let device = backend.get_half_precision_device().unwrap();
    let model = fixture.load_model(&device);
    let batch = fixture.load_batch(&device);
    let output = model.network.as_drft().unwrap().forward(
        &batch.videos,
        &batch.queries,
        &mut ForwardMode::new_inference(),
    );
    let predicted_spans = output.head_output.as_regression().unwrap().span.clone();
    assert_eq!(predicted_spans.dtype(), burn::tensor::DType::F16);
    fixture.assert_close("span", predicted_spans, &fixture.read_array("eval.span"), 1e-2);
}

#[cfg(feature = "wgpu")]
#[test]
fn wgpu_f16_spans_match_pytorch() {
    assert_f16_spans_match_pytorch(Backend::Wgpu);
}

#[cfg(feature = "cuda")]
#[test]
fn cuda_f16_spans_match_pytorch() {
    assert_f16_spans_match_pytorch(Backend::Cuda);
}
