//! The band of a sequence's Gram matrix around its diagonal.

use burn::Tensor;
use fearless_simd::{Simd, f32x16, prelude::*};
use rayon::prelude::*;

use super::align_chunk_len;
use super::array::CpuArray;
use super::autodiff::run_kernel;

const LANE_COUNT: usize = 16;
/// Dot products per pass over a row. Independent accumulators hide the latency of the fused multiply-add.
const DOT_PRODUCTS_PER_PASS: usize = 5;

pub fn compute_neighbor_products(x: Tensor<3>, radius: usize) -> Tensor<3> {
    run_kernel([x.detach().into()], None, |[x], _| {
        let [batch_size, step_count, channel_count] = x.dims();
        let band_width = 2 * radius + 1;
        let sequence_len = step_count * channel_count;
        let mut y = CpuArray::allocate(&[batch_size, step_count, band_width]);
        let sequences =
            y.values_mut().par_chunks_mut(step_count * band_width).zip(x.par_chunks(sequence_len));
        sequences.with_min_len(align_chunk_len(sequence_len) / sequence_len).for_each(|(y, x)| {
            y.fill(0.0);
            let get_row = |row_index: usize| &x[row_index.min(step_count - 1) * channel_count..][..channel_count];
            simd!(simd_token => for row_index in 0..step_count {
                let offset_count = (radius + 1).min(step_count - row_index);
                for first_offset in (0..offset_count).step_by(DOT_PRODUCTS_PER_PASS) {
                    let neighbors =
                        std::array::from_fn(|neighbor_index| get_row(row_index + first_offset + neighbor_index));
                    let products = compute_mean_products(simd_token, get_row(row_index), neighbors);
                    // The Gram matrix is symmetric, so each product is stored for both rows.
                    for (offset, product) in (first_offset..offset_count).zip(products) {
                        y[row_index * band_width + radius + offset] = product;
                        y[(row_index + offset) * band_width + radius - offset] = product;
                    }
                }
            });
        });
        (y, |_| Vec::new())
    })
}

/// Returns the dot product of `row` with each of `neighbors`, divided by `row.len()`.
#[inline(always)]
fn compute_mean_products<S: Simd>(
    simd_token: S,
    row: &[f32],
    neighbors: [&[f32]; DOT_PRODUCTS_PER_PASS],
) -> [f32; DOT_PRODUCTS_PER_PASS] {
    let vectorized_len = row.len() / LANE_COUNT * LANE_COUNT;
    let mut sums = [f32x16::splat(simd_token, 0.0); DOT_PRODUCTS_PER_PASS];
    for start_index in (0..vectorized_len).step_by(LANE_COUNT) {
        let row_vector = f32x16::from_slice(simd_token, &row[start_index..start_index + LANE_COUNT]);
        for (sum, neighbor) in sums.iter_mut().zip(neighbors) {
            *sum = row_vector.mul_add(
                f32x16::from_slice(simd_token, &neighbor[start_index..start_index + LANE_COUNT]),
                *sum,
            );
        }
    }
    let mut products = [0.0; DOT_PRODUCTS_PER_PASS];
    for ((product, sum), neighbor) in products.iter_mut().zip(sums).zip(neighbors) {
        let remainder_sum: f32 = row[vectorized_len..]
            .iter()
            .zip(&neighbor[vectorized_len..])
            .map(|(row_value, neighbor_value)| row_value * neighbor_value)
            .sum();
        *product = (sum.reduce_sum() + remainder_sum) / row.len() as f32;
    }
    products
}
