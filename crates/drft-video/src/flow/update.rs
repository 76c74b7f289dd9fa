//! RAFT's recurrent update block: a motion encoder, a convolutional GRU and a flow head.

use burn::Tensor;
use drft_nn::file::ModuleLoader;
use drft_nn::vision::{Activation, Conv};

use super::variant::RaftVariant;
use crate::ActivationHook;
use crate::conv_builder::{ConvBuilder, apply_layers};
use crate::error::Result;

#[derive(Debug)]
pub(super) struct UpdateBlock {
    correlation_encoder: Vec<Conv>,
    flow_encoder: [Conv; 2],
    motion_projection: Conv,
    /// One cell in the small variant; a horizontal and a vertical cell in the full variant.
    gru_cells: Vec<GruCell>,
    flow_head: [Conv; 2],
}

/// A convolutional GRU cell whose update and reset gates are computed by one convolution.
///
/// The context input is the same in every iteration, so each convolution is split by input channels into one over
/// the context, which runs once, and one over the hidden state and the motion features.
#[derive(Debug)]
struct GruCell {
    context_gate_conv: Conv,
    context_candidate_conv: Conv,
    gate_conv: Conv,
    candidate_conv: Conv,
}

/// The context's contribution to the pre-activations of one GRU cell.
pub(super) struct ContextProjection {
    gates: Tensor<4>,
    candidate: Tensor<4>,
}

/// The values that each iteration updates.
pub(super) struct RecurrentState {
    /// `[N, h, w, hidden_channel_count]`.
    pub hidden_state: Tensor<4>,
    /// `[N, h, w, 2]`, in grid cells.
    pub flow: Tensor<4>,
}

impl GruCell {
    /// Loads the convolutions `convz{name_suffix}`, `convr{name_suffix}` and `convq{name_suffix}`.
    fn load(
        loader: &ModuleLoader<'_>,
        variant: &RaftVariant,
        name_suffix: &str,
        kernel_size: [usize; 2],
    ) -> Result<Self> {
        let context_channel_range =
            variant.hidden_channel_count..variant.hidden_channel_count + variant.context_channel_count;
        let input_channel_count = context_channel_range.end + variant.motion_channel_count;
        let load_conv = |module_name: &str| {
            ConvBuilder::load(
                loader,
                &format!("{module_name}{name_suffix}"),
                input_channel_count,
                variant.hidden_channel_count,
                &kernel_size,
            )
        };
        let [context_gate_conv, gate_conv] = load_conv("convz")?
            .concat_output_channels(load_conv("convr")?)
            .split_input_channels(context_channel_range.clone());
        let [context_candidate_conv, candidate_conv] =
            load_conv("convq")?.split_input_channels(context_channel_range);
        Ok(Self {
            context_gate_conv: context_gate_conv.build_layer(Activation::None),
            context_candidate_conv: context_candidate_conv.build_layer(Activation::None),
            gate_conv: gate_conv.build_layer(Activation::Sigmoid),
            candidate_conv: candidate_conv.build_layer(Activation::Tanh),
        })
    }

    /// Returns the next hidden state.
    ///
    /// # Shapes
    ///
    /// - hidden_state, output: `[N, h, w, hidden_channel_count]`
    /// - motion: `[N, h, w, motion_channel_count]`
    fn forward(&self, hidden_state: Tensor<4>, motion: Tensor<4>, context: &ContextProjection) -> Tensor<4> {
        let [_, _, _, hidden_channel_count] = hidden_state.dims();
        let gate_input = Tensor::cat(vec![hidden_state.clone(), motion.clone()], 3);
        let gates = self.gate_conv.forward_with_residual(gate_input, context.gates.clone());
        let update_gate = gates.clone().narrow(3, 0, hidden_channel_count);
        let reset_gate = gates.narrow(3, hidden_channel_count, hidden_channel_count);
        let candidate_input = Tensor::cat(vec![reset_gate * hidden_state.clone(), motion], 3);
        let candidate = self.candidate_conv.forward_with_residual(candidate_input, context.candidate.clone());
        (candidate - hidden_state.clone()) * update_gate + hidden_state
    }
}

impl UpdateBlock {
    pub fn load(loader: &ModuleLoader<'_>, variant: &RaftVariant) -> Result<Self> {
        let &RaftVariant {
            hidden_channel_count,
            motion_channel_count,
            correlation_channel_count,
            flow_channel_count,
            flow_head_channel_count,
            ..
        } = variant;
        let load_relu_conv = |module_name: &str,
                              input_channel_count: usize,
                              output_channel_count: usize,
                              kernel_size: usize| {
            ConvBuilder::load(
                loader,
                module_name,
                input_channel_count,
                output_channel_count,
                &[kernel_size; 2],
            )
            .map(|builder| builder.build_layer(Activation::Relu))
        };
        let gru_loader = loader.select_child("gru");
        let correlation_encoder = if variant.is_small {
            vec![load_relu_conv("encoder.convc1", 196, correlation_channel_count, 1)?]
        } else {
            vec![
                load_relu_conv("encoder.convc1", 324, 256, 1)?,
                load_relu_conv("encoder.convc2", 256, correlation_channel_count, 3)?,
            ]
        };
        let gru_cells = if variant.is_small {
            vec![GruCell::load(&gru_loader, variant, "", [3, 3])?]
        } else {
            vec![
                GruCell::load(&gru_loader, variant, "1", [1, 5])?,
                GruCell::load(&gru_loader, variant, "2", [5, 1])?,
            ]
        };
        Ok(Self {
            correlation_encoder,
            flow_encoder: [
                load_relu_conv("encoder.convf1", 2, 2 * flow_channel_count, 7)?,
                load_relu_conv("encoder.convf2", 2 * flow_channel_count, flow_channel_count, 3)?,
            ],
            // The last two motion channels are the flow itself.
            motion_projection: load_relu_conv(
                "encoder.conv",
                correlation_channel_count + flow_channel_count,
                motion_channel_count - 2,
                3,
            )?,
            gru_cells,
            flow_head: [
                load_relu_conv("flow_head.conv1", hidden_channel_count, flow_head_channel_count, 3)?,
                ConvBuilder::load(loader, "flow_head.conv2", flow_head_channel_count, 2, &[3, 3])?
                    .build_layer(Activation::None),
            ],
        })
    }

    /// Computes the contribution of `context`, `[N, h, w, context_channel_count]`, to each GRU cell.
    pub fn project_context(&self, context: Tensor<4>) -> Vec<ContextProjection> {
        self.gru_cells
            .iter()
            .map(|cell| ContextProjection {
                gates: cell.context_gate_conv.forward(context.clone()),
                candidate: cell.context_candidate_conv.forward(context.clone()),
            })
            .collect()
    }

    /// Runs one refinement iteration on `state`, and returns the next state.
    ///
    /// # Shapes
    ///
    /// - correlation: `[N, h, w, 4 * (2 * correlation_radius + 1)²]`
    pub fn forward(
        &self,
        state: RecurrentState,
        context: &[ContextProjection],
        correlation: Tensor<4>,
        activation_hook: ActivationHook<'_>,
    ) -> RecurrentState {
        let RecurrentState { mut hidden_state, flow } = state;
        let correlation_features = apply_layers(&self.correlation_encoder, correlation);
        let flow_features = apply_layers(&self.flow_encoder, flow.clone());
        let motion_features =
            self.motion_projection.forward(Tensor::cat(vec![correlation_features, flow_features], 3));
        let motion = Tensor::cat(vec![motion_features, flow.clone()], 3);
        activation_hook("motion", &motion);
        for (cell, projection) in self.gru_cells.iter().zip(context) {
            hidden_state = cell.forward(hidden_state, motion.clone(), projection);
        }
        activation_hook("hidden", &hidden_state);
        let flow_delta = apply_layers(&self.flow_head, hidden_state.clone());
        activation_hook("delta", &flow_delta);
        RecurrentState { hidden_state, flow: flow + flow_delta }
    }
}
