//! TV-L1 optical flow (Zach, Pock and Bischof, *A Duality Based Approach for Realtime TV-L1 Optical Flow*, 2007),
//! with the median filter of Wedel et al. (2009) and the parameter values that OpenCV uses by default.

mod plane;
mod solver;

use burn::Tensor;
use drft_nn::ops;
use rayon::prelude::*;

use self::plane::Plane;

/// The ITU-R BT.601 weights of red, green and blue, in 15-bit fixed point. Unrounded weights change the 8-bit luma
/// of a few pixels relative to OpenCV's, which is enough to change the flow in regions without texture.
const LUMA_WEIGHTS: [f32; 3] = [9798.0 / 32768.0, 19235.0 / 32768.0, 3735.0 / 32768.0];

/// Estimates optical flow by the method that produced the training data of I3D's flow network.
///
/// It has no weights, and runs on the CPU for tensors of any device.
#[derive(Clone, Copy, Debug)]
pub struct Tvl1 {
    /// The maximum number of iterations per warp. Each is a median filter and up to 30 primal-dual steps.
    pub iteration_count: usize,
}

impl Tvl1 {
    /// Returns the flow in pixels, rightwards and downwards, from each of `frames` to the next. The frames are
    /// RGB from -1 to 1. Pairs are processed in parallel, and the result does not depend on the thread count.
    ///
    /// # Shapes
    ///
    /// - frames: `[N + 1, H, W, 3]`
    /// - output: `[N, H, W, 2]`
    pub fn estimate_flow(&self, frames: Tensor<4>) -> Tensor<4> {
        let [frame_count, height, width, _] = frames.dims();
        let device = frames.device();
        let frame_values = ops::copy_to_host(frames);
        let (pixels, _) = frame_values.as_chunks::<3>();
        let images: Vec<Plane> = pixels
            .chunks_exact(height * width)
            .map(|frame_pixels| Plane {
                width,
                height,
                values: frame_pixels.iter().map(compute_luma).collect(),
            })
            .collect();
        let flows: Vec<[Plane; 2]> = images
            .par_windows(2)
            .map(|pair| solver::estimate_flow(&pair[0], &pair[1], self.iteration_count))
            .collect();
        ops::build_tensor([frame_count - 1, height, width, 2], &device, |values| {
            let (output_vectors, _) = values.as_chunks_mut::<2>();
            let vectors = flows.iter().flat_map(|[x_flow, y_flow]| x_flow.values.iter().zip(&y_flow.values));
            for (output_vector, (&flow_x, &flow_y)) in output_vectors.iter_mut().zip(vectors) {
                *output_vector = [flow_x, flow_y];
            }
        })
    }
}

/// Returns the 8-bit luma of `pixel`, which is RGB from -1 to 1.
fn compute_luma(pixel: &[f32; 3]) -> f32 {
    let [red, green, blue] = pixel.map(|value| ((value + 1.0) * 127.5).round());
    (LUMA_WEIGHTS[0] * red + LUMA_WEIGHTS[1] * green + LUMA_WEIGHTS[2] * blue).round()
}
