//! The fitted model that localizes and scores without labels: its terms, its calibration and its constants.

pub mod calibration;
pub mod constants;
pub mod curve;
pub mod span_terms;
