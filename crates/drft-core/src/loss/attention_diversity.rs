//! LGI's distinct query attention loss, which penalizes overlap between the word attention of different phrases.

use burn::Tensor;

/// Computes `‖A Aᵀ - diagonal_target · I‖²`, where `A` is `word_attention`, `[B, N, L]`.
pub fn compute_attention_diversity_loss(word_attention: Tensor<3>, diagonal_target: f64) -> Tensor<1> {
    let [batch_size, phrase_count, _] = word_attention.dims();
    let target_matrix = Tensor::<2>::eye(phrase_count, &word_attention.device()) * diagonal_target;
    let gram_matrix = word_attention.clone().matmul(word_attention.transpose());
    (gram_matrix - target_matrix.unsqueeze()).square().sum() / batch_size as f64
}
