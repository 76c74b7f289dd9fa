//! SMPTE timecode arithmetic.

/// Returns `timecode` advanced by `frame_offset` frames at `frame_rate`, wrapping at 24 hours.
///
/// `timecode` is `HH:MM:SS:FF`, or `HH:MM:SS;FF` for drop-frame. Returns `None` if it is invalid at `frame_rate`.
pub(super) fn advance_timecode(timecode: &str, frame_offset: u64, frame_rate: f64) -> Option<String> {
    let timecode_fields: Vec<u64> = timecode
        .split([':', ';', '.'])
        .map(|field_text| field_text.parse::<u16>().ok().map(u64::from))
        .collect::<Option<_>>()?;
    let [hour_field, minute_field, second_field, frame_field] = timecode_fields[..] else { return None };
    let nominal_frame_rate = frame_rate.round() as u64;
    if frame_field >= nominal_frame_rate {
        return None;
    }
    // Drop-frame timecode skips the first frame numbers of each minute that is not a multiple of ten.
    let is_drop_frame = timecode.contains([';', '.']) && nominal_frame_rate.is_multiple_of(30);
    let dropped_frames_per_minute = if is_drop_frame { nominal_frame_rate / 15 } else { 0 };
    let frames_per_minute = 60 * nominal_frame_rate - dropped_frames_per_minute;
    let frames_per_ten_minutes = 10 * frames_per_minute + dropped_frames_per_minute;

    let total_minute_count = 60 * hour_field + minute_field;
    let start_frame_index = (60 * total_minute_count + second_field) * nominal_frame_rate + frame_field
        - dropped_frames_per_minute * (total_minute_count - total_minute_count / 10);
    let frame_index = (start_frame_index + frame_offset) % (24 * 6 * frames_per_ten_minutes);

    let drop_minute_count = 9 * (frame_index / frames_per_ten_minutes)
        + (frame_index % frames_per_ten_minutes).saturating_sub(dropped_frames_per_minute)
            / frames_per_minute;
    let frame_number = frame_index + dropped_frames_per_minute * drop_minute_count;
    let total_second_count = frame_number / nominal_frame_rate;
    Some(format!(
        "{:02}:{:02}:{:02}{}{:02}",
        total_second_count / 3600,
        total_second_count / 60 % 60,
        total_second_count % 60,
        if is_drop_frame { ';' } else { ':' },
        frame_number % nominal_frame_rate
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advances_a_timecode_by_a_frame_offset() {
        for (timecode, frame_offset, frame_rate, expected_timecode) in [
            ("10:00:00:00", 50, 25.0, "10:00:02:00"),
            ("01:00:00:00", 1440, 23.976, "01:01:00:00"),
            ("23:59:59:24", 1, 25.0, "00:00:00:00"),
            ("00:00:59;29", 1, 29.97, "00:01:00;02"),
            ("00:09:59;29", 1, 29.97, "00:10:00;00"),
            ("00:00:00;00", 107_892, 29.97, "01:00:00;00"),
            ("00:00:59;59", 1, 59.94, "00:01:00;04"),
        ] {
            assert_eq!(
                advance_timecode(timecode, frame_offset, frame_rate).as_deref(),
                Some(expected_timecode)
            );
        }
    }

    #[test]
    fn rejects_invalid_timecodes() {
        for timecode in ["", "10:00:00", "10:00:00:25", "aa:00:00:00"] {
            assert_eq!(advance_timecode(timecode, 0, 25.0), None, "timecode = {timecode:?}");
        }
    }
}
