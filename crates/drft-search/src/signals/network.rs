//! The fine-tuned DRFT network's probability that each row is inside the moment.

use super::{NETWORK_COMPONENT, Signal, SignalInput};
use crate::error::Result;

pub const SIGNAL: Signal = Signal {
    name: "network",
    component: NETWORK_COMPONENT,
    min_contrast: 0.5,
    zero_shot_weight: 0.0,
    compute_curve,
};

fn compute_curve(input: &SignalInput<'_>) -> Result<Option<Vec<f32>>> {
    let network = input.query.adaptation.as_ref().and_then(|adaptation| adaptation.network.as_ref());
    Ok(network.map(|network| network.compute_relevance(input.video)).transpose()?)
}
