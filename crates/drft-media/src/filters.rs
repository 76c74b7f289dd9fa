//! ffmpeg options and filters that decoding and exporting share: seeking, frame rate conversion and tone mapping.

use crate::ffmpeg::FfmpegArguments;
use crate::probe::HdrTransfer;
use crate::video_file::VideoFile;

/// The options of every `scale` filter.
pub(crate) const SCALE_FILTER_FLAGS: &str = "flags=bilinear+accurate_rnd+full_chroma_int";
/// The linear light that the largest 16-bit value represents, as a multiple of the reference white of 203 cd/m².
const HEADROOM_FACTOR: f64 = 4.0;
/// The fraction of the reference white above which highlights are compressed.
const KNEE_THRESHOLD: f64 = 0.8;
/// Converts linear light from BT.2020 primaries to BT.709 primaries, as specified in ITU-R BT.2407.
const BT2020_TO_BT709_FILTER: &str = "colorchannelmixer=rr=1.6605:rg=-0.5876:rb=-0.0728:gr=-0.1246:gg=1.1329:gb=-0.0083:br=-0.0182:bg=-0.1006:bb=1.1187";

/// The options and filters that read a video at a fixed frame rate, from a given frame.
///
/// A frame's content does not depend on the frame at which reading starts.
pub(crate) struct SeekPlan {
    pub input_options: FfmpegArguments,
    /// Filters that convert to the fixed frame rate. Their timestamps are frame indices.
    pub resample_filters: String,
    /// Filters that follow `resample_filters`, and move the first requested frame to time 0.
    pub trim_filters: String,
    /// The duration from the seek position to the first requested frame.
    pub preroll_duration_seconds: f64,
}

impl SeekPlan {
    /// Plans the reading of `video` at `frame_rate` frames per second, starting at `first_frame_index`.
    pub fn new(video: &VideoFile, frame_rate: f64, first_frame_index: usize) -> Self {
        let video_stream = video.stream();
        let start_time = first_frame_index as f64 / frame_rate;
        let seek_time = video.timeline.find_seek_time(start_time, &video.header);
        let mut input_options = format_seek_options(seek_time);
        // Rebuilding the filter graph at a change of frame size loses frames. The `scale` filter adapts without
        // a rebuild, but a rotation before it does not.
        if video_stream.rotation_degrees == 0 {
            input_options = input_options.with_options("-reinit_filter:v 0");
        }
        let time_offset_seconds =
            seek_time - video.header.reorder_delay_frame_count / video_stream.frame_rate.max(1.0);
        Self {
            input_options,
            resample_filters: format!(
                "setpts=PTS+round({time_offset_seconds}/TB),fps={frame_rate}:start_time=0:eof_action=pass"
            ),
            trim_filters: format!("trim=start_pts={first_frame_index},setpts=PTS-{first_frame_index}"),
            preroll_duration_seconds: start_time - seek_time,
        }
    }
}

/// Returns the input options that start reading at a keyframe near `seek_time` seconds.
pub(crate) fn format_seek_options(seek_time: f64) -> FfmpegArguments {
    if seek_time > 0.0 {
        FfmpegArguments::from_options(&format!("-noaccurate_seek -ss {seek_time}"))
    } else {
        FfmpegArguments::default()
    }
}

/// Returns filters that convert frames with the HDR `transfer_function` to 16-bit RGB in BT.709.
///
/// They use lookup tables of the ITU-R BT.2100 curves, because `zscale` is an optional component of ffmpeg.
pub(crate) fn format_tone_mapping_filters(transfer_function: HdrTransfer) -> String {
    let linear_light_expression = match transfer_function {
        HdrTransfer::Pq => {
            "st(0,pow(val/65535,1/78.84375));pow(max(ld(0)-0.8359375,0)/(18.8515625-18.6875*ld(0)),1/0.1593017578125)*10000/203"
        }
        HdrTransfer::Hlg => {
            "st(0,val/65535);pow(if(lte(ld(0),0.5),ld(0)*ld(0)/3,(exp((ld(0)-0.55991073)/0.17883277)+0.28466892)/12),1.2)*1000/203"
        }
    };
    let linearization_filter =
        format_lookup_table_filter(&format!("{linear_light_expression}*65535/{HEADROOM_FACTOR}"));
    let compression_filter = format_lookup_table_filter(&format!(
        "st(0,val*{HEADROOM_FACTOR}/65535);65535*pow(min(ld(0),{KNEE_THRESHOLD})+(1-{KNEE_THRESHOLD})*tanh(max(ld(0)-{KNEE_THRESHOLD},0)/(1-{KNEE_THRESHOLD})),1/2.4)"
    ));
    format!("format=rgb48le,{linearization_filter},{BT2020_TO_BT709_FILTER},{compression_filter}")
}

fn format_lookup_table_filter(expression: &str) -> String {
    format!("lutrgb=r='{expression}':g='{expression}':b='{expression}'")
}
