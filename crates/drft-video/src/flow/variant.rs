//! The dimensions of RAFT's two variants.

/// The normalization that follows each convolution of an encoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NormKind {
    None,
    Instance,
    Batch,
}

pub(super) struct RaftVariant {
    /// If true, the encoders use bottleneck blocks, the GRU is not separable, and upsampling is bilinear.
    pub is_small: bool,
    /// The channel counts of an encoder's stem and of its three stages.
    pub encoder_channel_counts: [usize; 4],
    pub feature_channel_count: usize,
    pub context_norm_kind: NormKind,
    pub hidden_channel_count: usize,
    pub context_channel_count: usize,
    pub motion_channel_count: usize,
    /// The number of channels that the motion encoder computes from the correlation samples.
    pub correlation_channel_count: usize,
    /// The number of channels that the motion encoder computes from the flow.
    pub flow_channel_count: usize,
    pub flow_head_channel_count: usize,
    pub correlation_radius: usize,
}

impl RaftVariant {
    pub const FULL_VARIANT: Self = Self {
        is_small: false,
        encoder_channel_counts: [64, 64, 96, 128],
        feature_channel_count: 256,
        context_norm_kind: NormKind::Batch,
        hidden_channel_count: 128,
        context_channel_count: 128,
        motion_channel_count: 128,
        correlation_channel_count: 192,
        flow_channel_count: 64,
        flow_head_channel_count: 256,
        correlation_radius: 4,
    };

    pub const SMALL_VARIANT: Self = Self {
        is_small: true,
        encoder_channel_counts: [32, 32, 64, 96],
        feature_channel_count: 128,
        context_norm_kind: NormKind::None,
        hidden_channel_count: 96,
        context_channel_count: 64,
        motion_channel_count: 82,
        correlation_channel_count: 96,
        flow_channel_count: 32,
        flow_head_channel_count: 128,
        correlation_radius: 3,
    };
}
