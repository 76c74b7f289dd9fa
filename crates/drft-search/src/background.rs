//! The embeddings of generic captions, with which a sentence's embedding is contrasted.

use drft_nn::solve_conjugate_gradient;
use drft_video::siglip::l2_normalize;

use crate::vector_math::{add_scaled_vector, compute_dot_product, subtract_vectors};

/// The fraction of the mean caption embedding that is subtracted from a sentence's embedding. It discounts frames that
/// have a high cosine with every sentence.
const MEAN_FRACTION: f32 = 0.7;
/// The ridge penalty of the regression of a sentence on the captions. A lower value removes more of the directions in
/// which the captions vary.
const RIDGE_PENALTY: f32 = 2.0;
const MAX_SOLVER_ITERATION_COUNT: usize = 32;

#[derive(Clone, Default)]
pub struct Background {
    pub mean_embedding: Vec<f32>,
    /// Each caption's embedding minus `mean_embedding`.
    centered_embeddings: Vec<Vec<f32>>,
    /// The dot product of each pair of `centered_embeddings`.
    gram_matrix: Vec<Vec<f32>>,
}

fn multiply_matrix(matrix: &[Vec<f32>], vector: &[f32]) -> Vec<f32> {
    matrix.iter().map(|row| compute_dot_product(row, vector)).collect()
}

impl Background {
    /// Creates the background of the non-empty `caption_embeddings`.
    pub fn from_captions(caption_embeddings: &[Vec<f32>]) -> Self {
        let compute_channel_mean = |channel_index: usize| {
            caption_embeddings.iter().map(|embedding| embedding[channel_index]).sum::<f32>()
                / caption_embeddings.len() as f32
        };
        let mean_embedding: Vec<_> = (0..caption_embeddings[0].len()).map(compute_channel_mean).collect();
        let centered_embeddings: Vec<_> =
            caption_embeddings.iter().map(|embedding| subtract_vectors(embedding, &mean_embedding)).collect();
        let gram_matrix =
            centered_embeddings.iter().map(|embedding| multiply_matrix(&centered_embeddings, embedding));
        Self { mean_embedding, gram_matrix: gram_matrix.collect(), centered_embeddings }
    }

    /// Returns the cosine of the unit vector `embedding` with the mean caption embedding.
    pub fn compute_cosine(&self, embedding: &[f32]) -> f32 {
        compute_dot_product(embedding, &l2_normalize(&self.mean_embedding))
    }

    /// Returns `embedding` without most of the mean caption embedding, and without its ridge regression on the centered
    /// captions. This whitens it: broad topics are attenuated, so that a sentence's details have more weight.
    pub fn compute_residual(&self, embedding: &[f32]) -> Vec<f32> {
        let apply_operator = |coefficients: &[f32]| {
            let mut products = multiply_matrix(&self.gram_matrix, coefficients);
            add_scaled_vector(&mut products, RIDGE_PENALTY, coefficients);
            products
        };
        let coefficients = solve_conjugate_gradient(
            apply_operator,
            multiply_matrix(&self.centered_embeddings, &subtract_vectors(embedding, &self.mean_embedding)),
            MAX_SOLVER_ITERATION_COUNT,
        );
        let mut residual = embedding.to_vec();
        add_scaled_vector(&mut residual, -MEAN_FRACTION, &self.mean_embedding);
        for (coefficient, centered_embedding) in coefficients.into_iter().zip(&self.centered_embeddings) {
            add_scaled_vector(&mut residual, -coefficient, centered_embedding);
        }
        residual
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn residual_attenuates_the_mean_and_the_directions_in_which_the_captions_vary() {
        let background = Background::from_captions(&[vec![1.0, 1.0, 0.0], vec![1.0, -1.0, 0.0]]);
        let residual = background.compute_residual(&[1.0, 1.0, 1.0]);
        let expected_residual = [1.0 - MEAN_FRACTION, RIDGE_PENALTY / (RIDGE_PENALTY + 2.0), 1.0];
        for (actual, expected) in residual.into_iter().zip(expected_residual) {
            assert!((actual - expected).abs() < 1e-6, "value is {actual}, expected {expected}");
        }
    }
}
