//! The LSTM recurrence and its backpropagation through time.

use burn::Tensor;
use ndarray::{Array2, Array3, ArrayView2, ArrayViewMut3, Axis, s};
use rayon::prelude::*;
use rten_simd::SimdUnaryOp;
use rten_vecmath::{Sigmoid, Tanh};

use super::array::CpuArray;
use super::autodiff::run_kernel;
use super::matmul::{compute_gemm, multiply_matrices, multiply_matrices_parallel, transpose_matrix};

/// The per-step values that the backward pass needs. Each has the shape `[batch_size, step_count, hidden_dim]`.
struct SavedStates {
    previous_hidden_state: Array3<f32>,
    previous_cell_state: Array3<f32>,
    /// The tanh of the cell state after the step.
    cell_tanh: Array3<f32>,
}

pub fn run_lstm(gates: Tensor<3>, weight: Tensor<2>, mask: Tensor<2>, is_reversed: bool) -> Tensor<3> {
    let mask = CpuArray::from_tensor(mask);
    run_kernel([gates.into(), weight.into()], None, |[mut gates, weight], _| {
        let [batch_size, step_count, _] = gates.dims();
        let [hidden_dim, _] = weight.dims();
        let gate_dim = 4 * hidden_dim;
        let step_indices: Vec<_> = (0..step_count)
            .map(|step_index| if is_reversed { step_count - 1 - step_index } else { step_index })
            .collect();
        // Sequences are independent, so each task runs every time step for its chunk of the batch.
        let sequences_per_task = batch_size.div_ceil(rayon::current_num_threads()).max(8);
        let mut y = CpuArray::allocate(&[batch_size, step_count, hidden_dim]);
        let saved_states: Vec<SavedStates> = gates
            .view_mut([batch_size, step_count, gate_dim])
            .axis_chunks_iter_mut(Axis(0), sequences_per_task)
            .into_par_iter()
            .zip(
                y.view_mut([batch_size, step_count, hidden_dim])
                    .axis_chunks_iter_mut(Axis(0), sequences_per_task),
            )
            .zip(mask.par_chunks(sequences_per_task * step_count))
            .map(|((gates, y), mask)| {
                run_forward_pass(gates, y, weight.view([hidden_dim, gate_dim]), mask, &step_indices)
            })
            .collect();
        let compute_gradients = move |mut gradient: CpuArray| {
            let mut transposed_weight = CpuArray::allocate(&[gate_dim, hidden_dim]);
            let mut weight_grad = CpuArray::allocate(weight.shape());
            transpose_matrix(transposed_weight.values_mut(), &weight, [hidden_dim, gate_dim]);
            gates
                .view_mut([batch_size, step_count, gate_dim])
                .axis_chunks_iter_mut(Axis(0), sequences_per_task)
                .into_par_iter()
                .zip(
                    gradient
                        .view_mut([batch_size, step_count, hidden_dim])
                        .axis_chunks_iter_mut(Axis(0), sequences_per_task),
                )
                .zip(mask.par_chunks(sequences_per_task * step_count).zip(&saved_states))
                .for_each(|((gates, gradient), (mask, states))| {
                    run_backward_pass(
                        gates,
                        gradient,
                        transposed_weight.view([gate_dim, hidden_dim]),
                        mask,
                        &step_indices,
                        states,
                    );
                });
            let hidden_chunks: Vec<&[f32]> =
                saved_states.iter().map(|states| as_flat_slice(&states.previous_hidden_state)).collect();
            let previous_hidden_state: Vec<f32> = hidden_chunks.concat();
            let previous_hidden_state =
                ArrayView2::from_shape([batch_size * step_count, hidden_dim], &previous_hidden_state)
                    .expect("a hidden state was saved for every step");
            multiply_matrices_parallel(
                weight_grad.view_mut([hidden_dim, gate_dim]),
                previous_hidden_state.t(),
                gates.view([batch_size * step_count, gate_dim]),
            );
            vec![gates, weight_grad]
        };
        (y, compute_gradients)
    })
}

fn as_flat_slice<D: ndarray::Dimension>(array: &ndarray::Array<f32, D>) -> &[f32] {
    array.as_slice().expect("the array is contiguous")
}

/// Splits the first `4 * hidden_dim` values of `gates` into the input, forget, cell and output gates.
fn split_gates(gates: &mut [f32], hidden_dim: usize) -> [&mut [f32]; 4] {
    let mut chunks = gates.chunks_exact_mut(hidden_dim);
    [(); 4].map(|()| chunks.next().expect("gates has at least 4 * hidden_dim values"))
}

/// Runs the recurrence in the order of `step_indices`. Writes the hidden states to `y`, and overwrites `gates` with the
/// gate activations.
fn run_forward_pass(
    mut gates: ArrayViewMut3<f32>,
    mut y: ArrayViewMut3<f32>,
    weight: ArrayView2<f32>,
    mask: &[f32],
    step_indices: &[usize],
) -> SavedStates {
    let (batch_size, step_count, hidden_dim) = y.dim();
    let mut previous_hidden_state = Array3::<f32>::zeros(y.dim());
    let mut previous_cell_state = Array3::<f32>::zeros(y.dim());
    let mut cell_tanh = Array3::<f32>::zeros(y.dim());
    let mut hidden_state = Array2::<f32>::zeros([batch_size, hidden_dim]);
    let mut cell_state = vec![0.0; batch_size * hidden_dim];
    for &step_index in step_indices {
        previous_hidden_state.slice_mut(s![.., step_index, ..]).assign(&hidden_state);
        compute_gemm(gates.slice_mut(s![.., step_index, ..]), 1.0, 1.0, hidden_state.view(), weight);
        let gates = gates.as_slice_mut().expect("gates is contiguous");
        let previous_cell_state =
            previous_cell_state.as_slice_mut().expect("previous_cell_state is contiguous");
        let cell_tanh = cell_tanh.as_slice_mut().expect("cell_tanh is contiguous");
        let hidden_rows =
            hidden_state.as_slice_mut().expect("hidden_state is contiguous").chunks_exact_mut(hidden_dim);
        for (sequence_index, (cell_state, hidden_state)) in
            cell_state.chunks_exact_mut(hidden_dim).zip(hidden_rows).enumerate()
        {
            let row_index = sequence_index * step_count + step_index;
            let [input_gates, forget_gates, cell_gates, output_gates] =
                split_gates(&mut gates[row_index * 4 * hidden_dim..], hidden_dim);
            [&mut *input_gates, &mut *forget_gates, &mut *output_gates]
                .into_iter()
                .for_each(|gate| Sigmoid {}.map_mut(gate));
            Tanh {}.map_mut(cell_gates);
            previous_cell_state[row_index * hidden_dim..][..hidden_dim].copy_from_slice(cell_state);
            (0..hidden_dim).for_each(|unit_index| {
                cell_state[unit_index] = (forget_gates[unit_index] * cell_state[unit_index]
                    + input_gates[unit_index] * cell_gates[unit_index])
                    * mask[row_index]
            });
            let cell_tanh = &mut cell_tanh[row_index * hidden_dim..][..hidden_dim];
            cell_tanh.copy_from_slice(cell_state);
            Tanh {}.map_mut(cell_tanh);
            (0..hidden_dim).for_each(|unit_index| {
                hidden_state[unit_index] = output_gates[unit_index] * cell_tanh[unit_index]
            });
        }
        y.slice_mut(s![.., step_index, ..]).assign(&hidden_state);
    }
    SavedStates { previous_hidden_state, previous_cell_state, cell_tanh }
}

/// Backpropagates `gradient` through `step_indices` in reverse. Overwrites the activations in `gates` with the
/// gradients of the gates' pre-activations.
fn run_backward_pass(
    mut gates: ArrayViewMut3<f32>,
    mut gradient: ArrayViewMut3<f32>,
    transposed_weight: ArrayView2<f32>,
    mask: &[f32],
    step_indices: &[usize],
    states: &SavedStates,
) {
    let (batch_size, step_count, hidden_dim) = gradient.dim();
    let mut hidden_grad = Array2::<f32>::zeros([batch_size, hidden_dim]);
    let mut cell_grad = vec![0.0; batch_size * hidden_dim];
    for &step_index in step_indices.iter().rev() {
        hidden_grad += &gradient.slice_mut(s![.., step_index, ..]);
        let gate_values = gates.as_slice_mut().expect("gates is contiguous");
        let sequences =
            cell_grad.chunks_exact_mut(hidden_dim).zip(as_flat_slice(&hidden_grad).chunks_exact(hidden_dim));
        for (sequence_index, (cell_grad, hidden_grad)) in sequences.enumerate() {
            let row_index = sequence_index * step_count + step_index;
            let [input_gates, forget_gates, cell_gates, output_gates] =
                split_gates(&mut gate_values[row_index * 4 * hidden_dim..], hidden_dim);
            let previous_cell_state =
                &as_flat_slice(&states.previous_cell_state)[row_index * hidden_dim..][..hidden_dim];
            let cell_tanh = &as_flat_slice(&states.cell_tanh)[row_index * hidden_dim..][..hidden_dim];
            for unit_index in 0..hidden_dim {
                let input_gate = input_gates[unit_index];
                let forget_gate = forget_gates[unit_index];
                let cell_gate = cell_gates[unit_index];
                let output_gate = output_gates[unit_index];
                let tanh_derivative = 1.0 - cell_tanh[unit_index] * cell_tanh[unit_index];
                let total_cell_grad = (cell_grad[unit_index]
                    + hidden_grad[unit_index] * output_gate * tanh_derivative)
                    * mask[row_index];
                input_gates[unit_index] = total_cell_grad * cell_gate * input_gate * (1.0 - input_gate);
                forget_gates[unit_index] =
                    total_cell_grad * previous_cell_state[unit_index] * forget_gate * (1.0 - forget_gate);
                cell_gates[unit_index] = total_cell_grad * input_gate * (1.0 - cell_gate * cell_gate);
                output_gates[unit_index] =
                    hidden_grad[unit_index] * cell_tanh[unit_index] * output_gate * (1.0 - output_gate);
                cell_grad[unit_index] = total_cell_grad * forget_gate;
            }
        }
        multiply_matrices(hidden_grad.view_mut(), gates.slice(s![.., step_index, ..]), transposed_weight);
    }
}
