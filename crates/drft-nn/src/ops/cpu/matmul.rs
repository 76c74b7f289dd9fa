//! Matrix multiplication on strided views, using the `gemm` crate.

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

/// A matmul with fewer scalar multiplications than this runs on one thread.
const MIN_PARALLEL_MULTIPLICATION_COUNT: usize = 1 << 18;
/// The maximum output row count per task, chosen to amortize packing the right operand and to fit the CPU cache.
const MAX_ROWS_PER_TASK: usize = 256;

/// Computes `output = beta * output + alpha * lhs · rhs` on the calling thread. If `beta` is 0, `output` is not read.
pub fn compute_gemm(
    mut output: ArrayViewMut2<f32>,
    beta: f32,
    alpha: f32,
    lhs: ArrayView2<f32>,
    rhs: ArrayView2<f32>,
) {
    let (row_count, inner_dimension) = lhs.dim();
    let column_count = rhs.ncols();
    assert!(
        rhs.nrows() == inner_dimension && output.dim() == (row_count, column_count),
        "cannot multiply shape {:?} by shape {:?} into shape {:?}",
        lhs.dim(),
        rhs.dim(),
        output.dim()
    );
    let output_row_stride = output.strides()[0];
    let output_column_stride = output.strides()[1];
    // SAFETY: each view is valid at its own strides for the shape asserted above, and `output` is borrowed exclusively.
    #[rustfmt::skip]
    unsafe {
        // Each matrix is passed as its pointer, column stride and row stride.
        gemm::gemm(
            row_count, column_count, inner_dimension,
            output.as_mut_ptr(), output_column_stride, output_row_stride, beta != 0.0,
            lhs.as_ptr(), lhs.strides()[1], lhs.strides()[0],
            rhs.as_ptr(), rhs.strides()[1], rhs.strides()[0],
            beta, alpha, false, false, false, gemm::Parallelism::None,
        );
    };
}

/// Computes `output = lhs · rhs` on the calling thread.
pub fn multiply_matrices(output: ArrayViewMut2<f32>, lhs: ArrayView2<f32>, rhs: ArrayView2<f32>) {
    compute_gemm(output, 0.0, 1.0, lhs, rhs);
}

/// Computes `output = lhs · rhs` in parallel. Calls `epilogue` with each block of `output` and the index of the block's
/// first column, while the block is still in cache.
pub fn multiply_matrices_with_epilogue(
    output: ArrayViewMut2<f32>,
    lhs: ArrayView2<f32>,
    rhs: ArrayView2<f32>,
    epilogue: impl Fn(ArrayViewMut2<f32>, usize) + Sync,
) {
    multiply_blocks_recursively(output, lhs, rhs, 0, rayon::current_num_threads(), &epilogue);
}

/// Computes `output = lhs · rhs` in parallel.
pub fn multiply_matrices_parallel(output: ArrayViewMut2<f32>, lhs: ArrayView2<f32>, rhs: ArrayView2<f32>) {
    multiply_matrices_with_epilogue(output, lhs, rhs, |_, _| {});
}

/// Bisects `output` by rows or by columns until each block fits one task, and multiplies the blocks in parallel.
fn multiply_blocks_recursively(
    mut output: ArrayViewMut2<f32>,
    lhs: ArrayView2<f32>,
    rhs: ArrayView2<f32>,
    first_column_index: usize,
    thread_count: usize,
    epilogue: &(dyn Fn(ArrayViewMut2<f32>, usize) + Sync),
) {
    let (row_count, column_count) = output.dim();
    let is_parallelizable = row_count * column_count * lhs.ncols() >= MIN_PARALLEL_MULTIPLICATION_COUNT;
    let threads_per_half = thread_count.div_ceil(2);
    if is_parallelizable
        && (row_count > MAX_ROWS_PER_TASK || (thread_count > 1 && row_count >= column_count.max(16)))
    {
        let split_row_index = (row_count / 2).next_multiple_of(8);
        let (output_top, output_bottom) = output.split_at(Axis(0), split_row_index);
        let (lhs_top, lhs_bottom) = lhs.split_at(Axis(0), split_row_index);
        rayon::join(
            || {
                multiply_blocks_recursively(
                    output_top,
                    lhs_top,
                    rhs,
                    first_column_index,
                    threads_per_half,
                    epilogue,
                )
            },
            || {
                multiply_blocks_recursively(
                    output_bottom,
                    lhs_bottom,
                    rhs,
                    first_column_index,
                    threads_per_half,
                    epilogue,
                )
            },
        );
    } else if is_parallelizable && column_count >= 128 && (thread_count > 1 || column_count > 4096) {
        let split_column_index = (column_count / 2).next_multiple_of(64);
        let (output_left, output_right) = output.split_at(Axis(1), split_column_index);
        let (rhs_left, rhs_right) = rhs.split_at(Axis(1), split_column_index);
        rayon::join(
            || {
                multiply_blocks_recursively(
                    output_left,
                    lhs,
                    rhs_left,
                    first_column_index,
                    threads_per_half,
                    epilogue,
                )
            },
            || {
                multiply_blocks_recursively(
                    output_right,
                    lhs,
                    rhs_right,
                    first_column_index + split_column_index,
                    threads_per_half,
                    epilogue,
                )
            },
        );
    } else {
        multiply_matrices(output.view_mut(), lhs, rhs);
        epilogue(output, first_column_index);
    }
}

/// Writes the transpose of the `[row_count, column_count]` matrix `input` to `output`, in blocks one cache line wide.
/// An explicit transpose is faster than `gemm`'s own packing of a transposed right operand.
pub fn transpose_matrix(output: &mut [f32], input: &[f32], [row_count, column_count]: [usize; 2]) {
    const BLOCK_SIZE: usize = 16;
    for first_column_index in (0..column_count).step_by(BLOCK_SIZE) {
        for first_row_index in (0..row_count).step_by(BLOCK_SIZE) {
            let block_height = BLOCK_SIZE.min(row_count - first_row_index);
            let block_width = BLOCK_SIZE.min(column_count - first_column_index);
            let mut block = [[0.0; BLOCK_SIZE]; BLOCK_SIZE];
            for (row_offset, block_row) in block.iter_mut().enumerate().take(block_height) {
                let input_row = &input[(first_row_index + row_offset) * column_count + first_column_index..]
                    [..block_width];
                block_row.iter_mut().zip(input_row).for_each(|(destination, source)| *destination = *source);
            }
            for column_offset in 0..block_width {
                let output_row = &mut output
                    [(first_column_index + column_offset) * row_count + first_row_index..][..block_height];
                output_row
                    .iter_mut()
                    .zip(&block)
                    .for_each(|(value, block_row)| *value = block_row[column_offset]);
            }
        }
    }
}
