//! Coarse-to-fine minimization of the TV-L1 energy for one pair of images.

use super::plane::{GradientSampler, Plane};

/// The weight of the data term (λ), for intensities from 0 to 255.
const DATA_WEIGHT: f32 = 0.15;
/// The coupling between the flow and its thresholded copy (θ).
const COUPLING: f32 = 0.3;
/// The step size of the dual update (τ).
const DUAL_STEP_SIZE: f32 = 0.25;
/// The root mean square change of the flow in one step, in pixels, at which a warp has converged.
const CONVERGENCE_TOLERANCE_PIXELS: f32 = 0.01;
const MAX_PYRAMID_LEVEL_COUNT: usize = 5;
/// The ratio of a pyramid level's size to that of the next finer level.
const PYRAMID_SCALE: f64 = 0.8;
const MIN_LEVEL_SIZE_PIXELS: usize = 16;
const WARPS_PER_LEVEL: usize = 5;
const STEPS_PER_ITERATION: usize = 30;

/// Returns the horizontal and vertical flow from `source` to `target`, whose intensities are from 0 to 255.
///
/// Each warp runs at most `iteration_count` iterations, each of a median filter and `STEPS_PER_ITERATION` steps.
pub(super) fn estimate_flow(source: &Plane, target: &Plane, iteration_count: usize) -> [Plane; 2] {
    estimate_level_flow(source, target, iteration_count, MAX_PYRAMID_LEVEL_COUNT)
}

/// Estimates the flow with a pyramid of at most `level_count` levels, of which `source` and `target` are the finest.
fn estimate_level_flow(
    source: &Plane,
    target: &Plane,
    iteration_count: usize,
    level_count: usize,
) -> [Plane; 2] {
    let Plane { width, height, .. } = *source;
    let [coarse_width, coarse_height] =
        [width, height].map(|length| (length as f64 * PYRAMID_SCALE).round() as usize);
    let initial_flow = if level_count > 1 && coarse_width.min(coarse_height) >= MIN_LEVEL_SIZE_PIXELS {
        let [coarse_source, coarse_target] = [source, target]
            .map(|image| image.resize(coarse_width, coarse_height, [PYRAMID_SCALE.recip(); 2]));
        let steps = [coarse_width as f64 / width as f64, coarse_height as f64 / height as f64];
        estimate_level_flow(&coarse_source, &coarse_target, iteration_count, level_count - 1).map(
            |coarse_flow| {
                let mut flow = coarse_flow.resize(width, height, steps);
                flow.values.iter_mut().for_each(|value| *value *= PYRAMID_SCALE.recip() as f32);
                flow
            },
        )
    } else {
        [Plane::zeros(width, height), Plane::zeros(width, height)]
    };

    let mut components = initial_flow.map(FlowComponent::new);
    let target_sampler = GradientSampler::new(target);
    for _ in 0..WARPS_PER_LEVEL {
        let data_term = DataTerm::linearize(source, &target_sampler, &components);
        minimize_energy(&data_term, &mut components, iteration_count);
    }
    components.map(|component| component.flow)
}

/// Alternates primal and dual steps, until the flow converges or `iteration_count` iterations have run.
fn minimize_energy(data_term: &DataTerm, components: &mut [FlowComponent; 2], iteration_count: usize) {
    let Plane { width, height, .. } = components[0].flow;
    let max_squared_change =
        CONVERGENCE_TOLERANCE_PIXELS * CONVERGENCE_TOLERANCE_PIXELS * (width * height) as f32;
    let mut step_lengths = vec![0.0; width];
    let mut squared_changes = vec![0.0; width];
    for _ in 0..iteration_count {
        components.iter_mut().for_each(|component| component.flow.apply_median_filter());
        for _ in 0..STEPS_PER_ITERATION {
            squared_changes.fill(0.0);
            // The dual update of a row reads the new flow of the next row, so it lags by one row.
            for y in 0..height {
                data_term.compute_step_lengths(y, components, &mut step_lengths);
                for (component, gradient) in components.iter_mut().zip(&data_term.gradients) {
                    component.update_flow_row(y, gradient.get_row(y), &step_lengths, &mut squared_changes);
                    if y > 0 {
                        component.update_dual_row(y - 1);
                    }
                }
            }
            components.iter_mut().for_each(|component| component.update_dual_row(height - 1));
            if squared_changes.iter().sum::<f32>() <= max_squared_change {
                return;
            }
        }
    }
}

/// The brightness residual of each pixel as a linear function of its flow: `offset + gradient · flow`.
struct DataTerm {
    offsets: Plane,
    gradients: [Plane; 2],
    /// The reciprocal of each gradient's squared norm, or zero if the gradient vanishes.
    inverse_squared_norms: Plane,
}

impl DataTerm {
    /// Warps the target image by the flow of `components`, and linearizes the residual around that flow.
    fn linearize(source: &Plane, target_sampler: &GradientSampler, components: &[FlowComponent; 2]) -> Self {
        let Plane { width, height, .. } = *source;
        let [mut offsets, mut x_gradients, mut y_gradients, mut inverse_squared_norms] =
            [(); 4].map(|()| Plane::zeros(width, height));
        for y in 0..height {
            for x in 0..width {
                let pixel_index = y * width + x;
                let flow_x = components[0].flow.values[pixel_index];
                let flow_y = components[1].flow.values[pixel_index];
                let [intensity, gradient_x, gradient_y] =
                    target_sampler.sample_at(x as f32 + flow_x, y as f32 + flow_y);
                offsets.values[pixel_index] =
                    intensity - gradient_x * flow_x - gradient_y * flow_y - source.values[pixel_index];
                x_gradients.values[pixel_index] = gradient_x;
                y_gradients.values[pixel_index] = gradient_y;
                let squared_norm = gradient_x * gradient_x + gradient_y * gradient_y;
                if squared_norm > f32::EPSILON {
                    inverse_squared_norms.values[pixel_index] = squared_norm.recip();
                }
            }
        }
        Self { offsets, gradients: [x_gradients, y_gradients], inverse_squared_norms }
    }

    /// Writes the multiple of the gradient that the thresholding step adds to the flow of each pixel in row `y`.
    fn compute_step_lengths(&self, y: usize, components: &[FlowComponent; 2], step_lengths: &mut [f32]) {
        const MAX_STEP_LENGTH: f32 = DATA_WEIGHT * COUPLING;
        let width = step_lengths.len();
        let offsets = &self.offsets.get_row(y)[..width];
        let inverse_squared_norms = &self.inverse_squared_norms.get_row(y)[..width];
        let x_gradients = &self.gradients[0].get_row(y)[..width];
        let y_gradients = &self.gradients[1].get_row(y)[..width];
        let x_flows = &components[0].flow.get_row(y)[..width];
        let y_flows = &components[1].flow.get_row(y)[..width];
        for x in 0..width {
            let residual = offsets[x] + (x_gradients[x] * x_flows[x] + y_gradients[x] * y_flows[x]);
            step_lengths[x] = (-residual * inverse_squared_norms[x]).clamp(-MAX_STEP_LENGTH, MAX_STEP_LENGTH);
        }
    }
}

/// The horizontal or vertical flow, and the dual vector field of its total variation.
struct FlowComponent {
    flow: Plane,
    /// The horizontal dual values, preceded by one zero. The last column stays zero, so the value before each row
    /// is the boundary condition of the divergence.
    x_duals: Vec<f32>,
    /// The vertical dual values, preceded by one row of zeros.
    y_duals: Vec<f32>,
}

impl FlowComponent {
    fn new(flow: Plane) -> Self {
        let pixel_count = flow.values.len();
        Self { x_duals: vec![0.0; pixel_count + 1], y_duals: vec![0.0; pixel_count + flow.width], flow }
    }

    /// Applies the thresholding step and the dual field's divergence to row `y`, and adds each pixel's squared
    /// change to `squared_changes`.
    fn update_flow_row(
        &mut self,
        y: usize,
        gradients: &[f32],
        step_lengths: &[f32],
        squared_changes: &mut [f32],
    ) {
        let width = self.flow.width;
        let start_index = y * width;
        let flows = &mut self.flow.values[start_index..][..width];
        let left_duals = &self.x_duals[start_index..][..width];
        let x_duals = &self.x_duals[start_index + 1..][..width];
        let upper_duals = &self.y_duals[start_index..][..width];
        let y_duals = &self.y_duals[start_index + width..][..width];
        let gradients = &gradients[..width];
        let step_lengths = &step_lengths[..width];
        let squared_changes = &mut squared_changes[..width];
        for x in 0..width {
            let divergence = (x_duals[x] - left_duals[x]) + (y_duals[x] - upper_duals[x]);
            let change = step_lengths[x] * gradients[x] + COUPLING * divergence;
            flows[x] += change;
            squared_changes[x] += change * change;
        }
    }

    /// Updates the dual field in row `y` from the flow's forward differences, which are zero at the boundary.
    fn update_dual_row(&mut self, y: usize) {
        let Plane { width, height, .. } = self.flow;
        let last_x = width - 1;
        let flows = self.flow.get_row(y);
        let lower_flows = self.flow.get_row((y + 1).min(height - 1));
        let x_duals = &mut self.x_duals[y * width + 1..][..width];
        let y_duals = &mut self.y_duals[(y + 1) * width..][..width];
        let neighborhoods = flows.iter().zip(&flows[1..]).zip(lower_flows);
        for (((flow, right_flow), lower_flow), (x_dual, y_dual)) in
            neighborhoods.zip(x_duals.iter_mut().zip(y_duals.iter_mut()))
        {
            update_dual_vector(x_dual, y_dual, right_flow - flow, lower_flow - flow);
        }
        update_dual_vector(
            &mut x_duals[last_x],
            &mut y_duals[last_x],
            0.0,
            lower_flows[last_x] - flows[last_x],
        );
    }
}

/// Applies one step of Chambolle's fixed-point iteration to a pixel's dual vector.
#[inline]
fn update_dual_vector(x_dual: &mut f32, y_dual: &mut f32, x_difference: f32, y_difference: f32) {
    const STEP_SIZE: f32 = DUAL_STEP_SIZE / COUPLING;
    let norm = (x_difference * x_difference + y_difference * y_difference).sqrt();
    let scale = (1.0 + STEP_SIZE * norm).recip();
    *x_dual = (*x_dual + STEP_SIZE * x_difference) * scale;
    *y_dual = (*y_dual + STEP_SIZE * y_difference) * scale;
}
