//! Selects the constant frame rate of transcoded video.

use std::ops::RangeInclusive;

use crate::probe::VideoHeader;
use crate::timeline::SPARSE_FRAME_RATE_THRESHOLD;

/// The frame rate used when the source has no supported frame rate, as in a slide show.
pub(super) const DEFAULT_FRAME_RATE: f64 = 30.0;
const SUPPORTED_FRAME_RATE_RANGE: RangeInclusive<f64> = 1.0..=240.0;
/// The relative tolerance within which an average frame rate is recognized as an NTSC rate.
const NTSC_RELATIVE_TOLERANCE: f64 = 1e-4;

/// Returns the frame rate of a constant-rate source, or a rate that preserves the motion of a variable-rate source.
pub(super) fn select_output_frame_rate(header: &VideoHeader) -> f64 {
    select_from_declared_frame_rates(header.base_frame_rate, header.video_stream.frame_rate)
}

/// Selects the output frame rate from the header's `base_frame_rate` and `average_frame_rate`, which are 0 if unknown.
fn select_from_declared_frame_rates(base_frame_rate: f64, average_frame_rate: f64) -> f64 {
    let is_base_rate_supported = SUPPORTED_FRAME_RATE_RANGE.contains(&base_frame_rate);
    let base_to_average_ratio = base_frame_rate / average_frame_rate;
    if is_base_rate_supported && base_to_average_ratio < 1.1 {
        return base_frame_rate;
    }
    // The base rate is a field rate or a time base if it exceeds 1.9 times the average rate.
    if (SPARSE_FRAME_RATE_THRESHOLD..=*SUPPORTED_FRAME_RATE_RANGE.end()).contains(&average_frame_rate)
        && (!is_base_rate_supported || base_to_average_ratio > 1.9)
    {
        return round_to_standard_frame_rate(average_frame_rate);
    }
    if is_base_rate_supported && base_frame_rate >= SPARSE_FRAME_RATE_THRESHOLD {
        base_frame_rate
    } else {
        DEFAULT_FRAME_RATE
    }
}

/// Rounds `frame_rate` to an integer, unless it is an NTSC rate (an integer multiplied by 1000 / 1001).
fn round_to_standard_frame_rate(frame_rate: f64) -> f64 {
    let ntsc_frame_rate = frame_rate.round() * 1000.0 / 1001.0;
    if (frame_rate / ntsc_frame_rate - 1.0).abs() < NTSC_RELATIVE_TOLERANCE {
        ntsc_frame_rate
    } else {
        frame_rate.round()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constant_rates_are_preserved() {
        for frame_rate in [1.0, 12.5, 24000.0 / 1001.0, 25.0, 120.0] {
            assert_eq!(select_from_declared_frame_rates(frame_rate, frame_rate), frame_rate);
        }
    }

    #[test]
    fn field_rates_and_time_bases_are_not_used() {
        assert_eq!(select_from_declared_frame_rates(60000.0 / 1001.0, 30000.0 / 1001.0), 30000.0 / 1001.0);
        assert_eq!(select_from_declared_frame_rates(90000.0, 29.6), 30.0);
    }

    #[test]
    fn variable_rates_preserve_bursts() {
        assert_eq!(select_from_declared_frame_rates(30.0, 21.3), 30.0);
        assert_eq!(select_from_declared_frame_rates(25.0, 0.8), 25.0);
        assert_eq!(select_from_declared_frame_rates(2.0, 0.8), DEFAULT_FRAME_RATE);
        assert_eq!(select_from_declared_frame_rates(0.02, 0.02), DEFAULT_FRAME_RATE);
        assert_eq!(select_from_declared_frame_rates(0.0, 0.0), DEFAULT_FRAME_RATE);
    }
}
