//! Measures a video stream's timing from its packets. The header's duration can be inaccurate, or that of the audio.

use std::io::BufRead;
use std::path::Path;

use drft_base::Span;

use crate::error::{Error, Result};
use crate::ffmpeg::{FfmpegArguments, FfmpegProcess};
use crate::probe::VideoHeader;

pub(crate) const MAX_DURATION_SECONDS: f64 = 48.0 * 3600.0;
/// A gap between packets is a dropout if it exceeds this threshold times the larger of 1 and the packet duration in seconds.
const DROPOUT_THRESHOLD_SECONDS: f64 = 3.0;
/// Below this average frame rate, decoding a variable-rate stream at its average rate can skip every frame of a burst.
pub(crate) const SPARSE_FRAME_RATE_THRESHOLD: f64 = 10.0;
/// A stream has a variable frame rate if its peak rate exceeds its average rate by this factor.
const MIN_BURST_RATE_RATIO: f64 = 1.5;

const KEYFRAME_FLAG: u32 = 1;
const CORRUPT_FLAG: u32 = 2;
/// Marks a packet that an edit list excludes.
const DISCARD_FLAG: u32 = 4;

#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline {
    /// The time at which the last frame ends, in seconds.
    pub duration: f64,
    /// The times of keyframes, in increasing order and at least one second apart.
    keyframe_times: Vec<f64>,
    /// Whether the packets were read. If they were not, only `duration` is set, and seeks use the file's index.
    pub is_scanned: bool,
    /// The peak frame rate of a variable-rate stream whose average is below [`SPARSE_FRAME_RATE_THRESHOLD`].
    pub burst_frame_rate: Option<f64>,
    /// Descriptions of the corruption that was found without decoding.
    pub corruption_messages: Vec<String>,
}

/// One line of ffmpeg's `framecrc` output. Times are in ticks of the stream's time base.
struct Packet {
    /// The decoding timestamp.
    dts: f64,
    /// The presentation timestamp. Raw streams and AVI have none, and program streams have one only for some packets.
    pts: Option<f64>,
    duration_ticks: f64,
    flags: u32,
}

impl Packet {
    fn parse(line: &str) -> Option<Self> {
        let mut numeric_fields = line.split(',').skip(1).map(|field| field.trim().parse::<f64>().ok());
        let dts = numeric_fields.next()??;
        let pts = numeric_fields.next()??;
        let duration_ticks = numeric_fields.next()??;
        let flags =
            line.split(", ").find_map(|field| u32::from_str_radix(field.strip_prefix("F=0x")?, 16).ok());
        Some(Self {
            dts,
            pts: (pts > i64::MIN as f64).then_some(pts),
            duration_ticks,
            flags: flags.unwrap_or(KEYFRAME_FLAG),
        })
    }
}

/// The duration of one tick, in seconds, as a fraction.
#[derive(Clone, Copy)]
struct TimeBase {
    numerator: f64,
    denominator: f64,
}

impl TimeBase {
    fn parse(line: &str) -> Option<Self> {
        let (numerator, denominator) = line.strip_prefix("#tb 0: ")?.split_once('/')?;
        Some(Self {
            numerator: numerator.parse().unwrap_or(1.0),
            denominator: denominator.parse().unwrap_or(1.0),
        })
    }

    fn to_seconds(self, tick_count: f64) -> f64 {
        tick_count * self.numerator / self.denominator
    }
}

/// Accumulates a [`Timeline`] from packets in decoding order.
#[derive(Default)]
struct TimelineBuilder {
    duration: f64,
    keyframe_times: Vec<f64>,
    frame_times: Vec<f64>,
    dropout_spans: Vec<Span>,
    corrupt_packet_times: Vec<f64>,
    /// Whether presentation timestamps are missing or unreliable, so that decoding timestamps replace them.
    should_use_dts: bool,
    /// The number of ticks added to a decoding timestamp so that the first one is not negative.
    dts_offset_ticks: Option<f64>,
    /// The decoding time at which the previous packet ends, in seconds.
    previous_end_time: Option<f64>,
}

impl TimelineBuilder {
    fn add_packet(&mut self, packet: &Packet, time_base: TimeBase, header: &VideoHeader) {
        let dts_offset_ticks = *self.dts_offset_ticks.get_or_insert((-packet.dts).max(0.0));
        self.should_use_dts |= packet.pts.is_none();
        let pts = packet.pts.filter(|_| !self.should_use_dts).unwrap_or(packet.dts + dts_offset_ticks);
        self.duration = self.duration.max(time_base.to_seconds(pts + packet.duration_ticks));
        self.frame_times.push(time_base.to_seconds(pts));

        let keyframe_time = time_base.to_seconds(packet.pts.unwrap_or(pts).max(pts));
        if packet.flags & KEYFRAME_FLAG != 0
            && self
                .keyframe_times
                .last()
                .is_none_or(|last_keyframe_time| keyframe_time >= last_keyframe_time + 1.0)
        {
            self.keyframe_times.push(keyframe_time);
        }
        if packet.flags & CORRUPT_FLAG != 0 {
            self.corrupt_packet_times.push(time_base.to_seconds(pts));
        }
        if header.is_mpeg_stream
            && let Some(previous_end_time) = self.previous_end_time
        {
            let gap_span = Span::new(previous_end_time, time_base.to_seconds(packet.dts));
            if gap_span.length()
                > DROPOUT_THRESHOLD_SECONDS * time_base.to_seconds(packet.duration_ticks).max(1.0)
            {
                self.dropout_spans.push(gap_span);
            }
        }
        self.previous_end_time = Some(time_base.to_seconds(packet.dts + packet.duration_ticks));
    }

    /// Builds the timeline. `diagnostic_message` is the first error message of the demuxer.
    fn build(mut self, header: &VideoHeader, diagnostic_message: Option<String>) -> Timeline {
        // After a seek, ffmpeg infers missing timestamps differently than from the start, so seeking is disabled.
        if self.should_use_dts && header.is_mpeg_stream {
            self.keyframe_times.clear();
        }
        let mut corruption_messages = Vec::new();
        if let Some(gap_span) = self.dropout_spans.first() {
            corruption_messages.push(format!(
                "the video has a dropout from {gap_span}{}",
                format_occurrence_count(self.dropout_spans.len())
            ));
        }
        if let Some(packet_time) = self.corrupt_packet_times.first() {
            corruption_messages.push(format!(
                "data is missing at {packet_time:.1} s{}",
                format_occurrence_count(self.corrupt_packet_times.len())
            ));
        }
        if let Some(diagnostic_message) = diagnostic_message {
            corruption_messages.push(format!("the file is corrupt or truncated ({diagnostic_message})"));
        }
        // Dropouts lower the measured average of an MPEG stream whose frame rate is constant.
        let is_high_rate_mpeg_stream =
            header.is_mpeg_stream && header.video_stream.frame_rate >= SPARSE_FRAME_RATE_THRESHOLD;
        Timeline {
            duration: self.duration,
            keyframe_times: self.keyframe_times,
            is_scanned: true,
            burst_frame_rate: if is_high_rate_mpeg_stream {
                None
            } else {
                find_burst_frame_rate(self.frame_times)
            },
            corruption_messages,
        }
    }
}

fn format_occurrence_count(occurrence_count: usize) -> String {
    if occurrence_count > 1 { format!(" (first of {occurrence_count} occurrences)") } else { String::new() }
}

/// Returns the peak frame rate if `frame_times` are irregular and average less than [`SPARSE_FRAME_RATE_THRESHOLD`].
fn find_burst_frame_rate(mut frame_times: Vec<f64>) -> Option<f64> {
    frame_times.sort_by(f64::total_cmp);
    frame_times.dedup();
    let min_interval =
        frame_times.windows(2).map(|time_pair| time_pair[1] - time_pair[0]).min_by(f64::total_cmp)?;
    let mean_interval = (frame_times.last()? - frame_times.first()?) / (frame_times.len() - 1) as f64;
    let is_sparse = mean_interval.recip() < SPARSE_FRAME_RATE_THRESHOLD;
    (is_sparse && mean_interval > MIN_BURST_RATE_RATIO * min_interval).then(|| min_interval.recip())
}

impl Timeline {
    /// Creates the timeline of a file that has an index, without reading the file.
    pub fn from_duration(duration: f64) -> Self {
        Self { duration, ..Self::default() }
    }

    /// Reads every packet of the video stream, without decoding.
    pub fn scan(path: &Path, header: &VideoHeader) -> Result<Self> {
        let output_options = FfmpegArguments::from_options(&header.format_video_map_option())
            .with_options("-c copy -f framecrc -")
            .with_options(&header.format_time_origin_output_options(None));
        let mut process = FfmpegProcess::spawn_ffmpeg(path, &FfmpegArguments::default(), &output_options)?;
        let mut timeline_builder =
            TimelineBuilder { should_use_dts: header.reorder_delay_frame_count > 0.0, ..Default::default() };
        let mut time_base = TimeBase { numerator: 0.0, denominator: 1.0 };
        for line in process.stdout().lines() {
            let line = line.map_err(|cause| Error::from_read_error(path, cause))?;
            time_base = TimeBase::parse(&line).unwrap_or(time_base);
            if let Some(packet) = Packet::parse(&line).filter(|packet| packet.flags & DISCARD_FLAG == 0) {
                timeline_builder.add_packet(&packet, time_base, header);
            }
            if timeline_builder.duration > MAX_DURATION_SECONDS {
                return Err(Error::DurationExceedsLimit {
                    path: path.into(),
                    max_duration_seconds: MAX_DURATION_SECONDS,
                });
            }
        }
        let diagnostic_message = process.wait_for_exit()?;
        if timeline_builder.duration <= 0.0 {
            let diagnostic_message =
                diagnostic_message.unwrap_or_else(|| "the video stream has no frames".into());
            return Err(Error::CorruptVideo { path: path.into(), diagnostic_message });
        }
        Ok(timeline_builder.build(header, diagnostic_message))
    }

    /// Returns the time of the last recorded keyframe at or before `target_time`.
    pub fn find_keyframe_time(&self, target_time: f64) -> Option<f64> {
        let keyframe_count =
            self.keyframe_times.partition_point(|&keyframe_time| keyframe_time <= target_time);
        self.keyframe_times[..keyframe_count].last().copied()
    }

    /// Returns the integer number of seconds to seek to in order to decode the frame at `target_time`.
    pub fn find_seek_time(&self, target_time: f64, header: &VideoHeader) -> f64 {
        // If timestamps restart, as in concatenated recordings, a time is found only by reading from the start.
        let is_seekable = header.declared_duration_seconds.is_some_and(|declared_duration_seconds| {
            !header.is_mpeg_stream || (declared_duration_seconds - self.duration).abs() < 2.0
        });
        let keyframe_time =
            if self.is_scanned { self.find_keyframe_time(target_time) } else { Some(target_time) };
        match keyframe_time {
            // An MPEG stream seeks by decoding time, which precedes the presentation time.
            Some(keyframe_time) if is_seekable => (keyframe_time - 1.0).floor().max(0.0),
            _ => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constant_frame_rates_have_no_burst() {
        for frame_rate in [0.2, 1.0, 7.5, 25.0] {
            let frame_times = (0..50).map(|frame_index| f64::from(frame_index) / frame_rate).collect();
            assert_eq!(find_burst_frame_rate(frame_times), None, "frame_rate = {frame_rate}");
        }
        assert_eq!(find_burst_frame_rate(vec![0.0]), None);
    }

    #[test]
    fn the_burst_frame_rate_is_independent_of_decoding_order() {
        assert_eq!(find_burst_frame_rate(vec![0.0, 10.125, 10.0, 10.0625, 20.0]), Some(16.0));
    }
}
