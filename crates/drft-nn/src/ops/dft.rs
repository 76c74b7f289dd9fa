//! Convolution as a bilinear algorithm, `y = A[(Bx) ⊙ (Gw)]`, for an input window `x` and a kernel `w`.
//!
//! A tile of `V` outputs of a kernel of size `K` is part of a circular correlation of length `V + K - 1`. The DFT
//! reduces that to one complex product per frequency bin, and Gauss's algorithm to three real products. For `K = 15`
//! and `V = 32` this takes 68 products instead of 480, each a GEMM over the channels.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::sync::{Arc, Mutex, PoisonError};

use ndarray::Array2;

/// Outputs per tile for at most [`MAX_MEMORY_BOUND_ROW_COUNT`] rows, where reading the transformed weights dominates.
pub(super) const SHORT_TILE_LEN: usize = 8;
/// Outputs per tile for higher row counts. It needs fewer products per output, but doubles the transformed weights'
/// size.
const LONG_TILE_LEN: usize = 32;
/// The maximum row count (`batch_size * step_count`) at which a matmul is limited by the memory bandwidth for its
/// weights.
pub(super) const MAX_MEMORY_BOUND_ROW_COUNT: usize = 320;

/// The constant matrices `B`, `G` and `A` for one tile length and kernel size.
pub(super) struct DftTransforms {
    /// `V`, the number of outputs per tile.
    pub tile_len: usize,
    /// `B`, with shape `[product_count, tile_len + kernel_size - 1]`.
    pub input_transform: Array2<f32>,
    /// `G`, with shape `[product_count, kernel_size]`.
    pub weight_transform: Array2<f32>,
    /// `A`, with shape `[tile_len, product_count]`.
    pub output_transform: Array2<f32>,
}

/// One real product: its frequency bin, and the `[cosine, sine]` coefficients of that bin in each matrix.
struct RealProduct {
    bin_index: usize,
    input_coefficients: [f64; 2],
    weight_coefficients: [f64; 2],
    output_coefficients: [f64; 2],
}

impl DftTransforms {
    /// Returns the memoized transforms with the fastest tile length for `row_count` (`batch_size * step_count`) rows.
    pub fn get_or_create_transforms(kernel_size: usize, row_count: usize) -> Arc<Self> {
        static TRANSFORMS_BY_SHAPE: Mutex<BTreeMap<(usize, usize), Arc<DftTransforms>>> =
            Mutex::new(BTreeMap::new());
        let tile_len = if row_count > MAX_MEMORY_BOUND_ROW_COUNT { LONG_TILE_LEN } else { SHORT_TILE_LEN };
        let mut transforms_by_shape = TRANSFORMS_BY_SHAPE.lock().unwrap_or_else(PoisonError::into_inner);
        transforms_by_shape
            .entry((kernel_size, tile_len))
            .or_insert_with(|| Arc::new(Self::new(kernel_size, tile_len)))
            .clone()
    }

    fn new(kernel_size: usize, tile_len: usize) -> Self {
        assert!(kernel_size % 2 == 1, "kernel_size must be odd, got {kernel_size}");
        let dft_len = tile_len + kernel_size - 1;
        let mut products = Vec::new();
        for bin_index in 0..=dft_len / 2 {
            // The DC and Nyquist bins are real, so each needs one product.
            if bin_index == 0 || bin_index == dft_len / 2 {
                products.push(RealProduct {
                    bin_index,
                    input_coefficients: [1.0, 0.0],
                    weight_coefficients: [1.0, 0.0],
                    output_coefficients: [1.0, 0.0],
                });
            } else {
                products.extend([
                    RealProduct {
                        bin_index,
                        input_coefficients: [1.0, -1.0],
                        weight_coefficients: [1.0, 0.0],
                        output_coefficients: [2.0, -2.0],
                    },
                    RealProduct {
                        bin_index,
                        input_coefficients: [1.0, 0.0],
                        weight_coefficients: [-1.0, 1.0],
                        output_coefficients: [0.0, -2.0],
                    },
                    RealProduct {
                        bin_index,
                        input_coefficients: [0.0, -1.0],
                        weight_coefficients: [1.0, 1.0],
                        output_coefficients: [-2.0, 0.0],
                    },
                ]);
            }
        }
        let evaluate_basis =
            |bin_index: usize, [cosine_coefficient, sine_coefficient]: [f64; 2], time_index: usize| {
                let (sine, cosine) = (TAU * (bin_index * time_index) as f64 / dft_len as f64).sin_cos();
                cosine_coefficient * cosine + sine_coefficient * sine
            };
        let input_transform =
            Array2::from_shape_fn((products.len(), dft_len), |(product_index, time_index)| {
                let product: &RealProduct = &products[product_index];
                evaluate_basis(product.bin_index, product.input_coefficients, time_index) as f32
            });
        let weight_transform =
            Array2::from_shape_fn((products.len(), kernel_size), |(product_index, time_index)| {
                let product: &RealProduct = &products[product_index];
                evaluate_basis(product.bin_index, product.weight_coefficients, time_index) as f32
            });
        let output_transform =
            Array2::from_shape_fn((tile_len, products.len()), |(time_index, product_index)| {
                let product: &RealProduct = &products[product_index];
                (evaluate_basis(product.bin_index, product.output_coefficients, time_index) / dft_len as f64)
                    as f32
            });
        Self { tile_len, input_transform, weight_transform, output_transform }
    }

    /// Returns the number of real products per tile.
    pub fn product_count(&self) -> usize {
        self.weight_transform.nrows()
    }
}
