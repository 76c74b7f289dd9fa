//! The filters that convert source frames to one size, aspect ratio and color space, without interlacing.

use super::color::{ColorTags, format_scale_input_options, get_hdr_transfer};
use super::source_format::SourceFormat;
use crate::filters::{SCALE_FILTER_FLAGS, format_tone_mapping_filters};

/// A frame is stretched, not letterboxed, if its aspect ratio is within this fraction of the output's.
const ASPECT_RATIO_TOLERANCE: f64 = 0.02;
/// The maximum width and height of an output, in pixels.
const MAX_SIDE_LENGTH_PIXELS: f64 = 8192.0;
/// The minimum width and height, in pixels, at which frames are deinterlaced.
const MIN_DEINTERLACED_SIDE_PIXELS: u64 = 16;

/// The format of transcoded frames.
pub(super) struct OutputFormat {
    pub width: u64,
    pub height: u64,
    pub sample_aspect_ratio: f64,
    /// The display aspect ratio of the source frames that fill the output. Other frames are letterboxed.
    pub display_aspect_ratio: f64,
    pub pixel_format: &'static str,
    pub color_tags: ColorTags,
}

impl OutputFormat {
    /// Returns a format with the frame size, sample aspect ratio and color tags of `source_format`.
    pub fn from_source(source_format: &SourceFormat) -> Self {
        let frame_format = &source_format.frame_format;
        Self {
            width: round_to_even(frame_format.width as f64),
            height: round_to_even(frame_format.height as f64),
            sample_aspect_ratio: frame_format.sample_aspect_ratio,
            display_aspect_ratio: frame_format.width as f64 * frame_format.sample_aspect_ratio
                / frame_format.height as f64,
            pixel_format: "yuv420p",
            color_tags: ColorTags::from_source(frame_format),
        }
    }

    /// Returns a format with square pixels and `height` rows, rounded to an even number.
    pub fn from_height(height: f64, display_aspect_ratio: f64, color_tags: ColorTags) -> Self {
        Self {
            width: round_to_even(height * display_aspect_ratio),
            height: round_to_even(height),
            sample_aspect_ratio: 1.0,
            display_aspect_ratio,
            pixel_format: "yuv420p",
            color_tags,
        }
    }

    /// Returns the filters that convert frames from `source_format` to this format.
    pub fn format_conversion_filters(&self, source_format: &SourceFormat) -> String {
        // Downscaling by a factor of two or more blends the fields, which also removes interlacing.
        let should_deinterlace = 2 * self.height > source_format.frame_format.height
            && self.width.min(self.height) >= MIN_DEINTERLACED_SIDE_PIXELS;
        let scale_filter = self.format_fit_scale_filter(should_deinterlace);
        let letterbox_filter = format!("pad={}:{}:(ow-iw)/2:(oh-ih)/2:eval=frame", self.width, self.height);
        let input_color_options = format_scale_input_options(&source_format.frame_format);
        let output_color_options =
            format!("{},format={}", self.color_tags.format_scale_options(), self.pixel_format);

        // Only `scale` and `pad` adapt to a change of frame size, so they precede the filters that process pixels.
        let mut filters = Vec::new();
        if source_format.should_correct_aspect_ratio {
            filters.push(format_setsar_filter(source_format.frame_format.sample_aspect_ratio));
        }
        match get_hdr_transfer(&source_format.frame_format) {
            Some(transfer_function) => filters.extend([
                scale_filter,
                letterbox_filter,
                format!("scale={SCALE_FILTER_FLAGS}{input_color_options}"),
                format_tone_mapping_filters(transfer_function),
                // The mastering display metadata does not apply to tone-mapped frames.
                "sidedata=mode=delete".to_owned(),
                format!("scale={SCALE_FILTER_FLAGS}{output_color_options}"),
            ]),
            None => filters.extend([
                format!("{scale_filter}{input_color_options}{output_color_options}"),
                letterbox_filter,
            ]),
        }
        if should_deinterlace {
            filters.push("yadif=deint=interlaced".to_owned());
        }
        filters.push(format_setsar_filter(self.sample_aspect_ratio));
        filters.push(self.color_tags.format_setparams_filter());
        filters.join(",")
    }

    /// Returns a `scale` filter that fits each frame inside the output and preserves its display aspect ratio.
    /// If `should_preserve_fields` is set, it scales the two fields of an interlaced frame separately.
    fn format_fit_scale_filter(&self, should_preserve_fields: bool) -> String {
        let Self { width, height, display_aspect_ratio, .. } = *self;
        let min_aspect_ratio = display_aspect_ratio * (1.0 - ASPECT_RATIO_TOLERANCE);
        let max_aspect_ratio = display_aspect_ratio * (1.0 + ASPECT_RATIO_TOLERANCE);
        let width_factor = width as f64 / display_aspect_ratio / 2.0;
        let height_factor = height as f64 * display_aspect_ratio / 2.0;
        let width_expression = format!("if(lt(dar,{min_aspect_ratio}),2*ceil({width_factor}*dar),{width})");
        let height_expression =
            format!("if(gt(dar,{max_aspect_ratio}),2*ceil({height_factor}/dar),{height})");
        let interlace_mode = if should_preserve_fields { -1 } else { 0 };
        format!(
            "scale=w='{width_expression}':h='{height_expression}':eval=frame:interl={interlace_mode}:{SCALE_FILTER_FLAGS}"
        )
    }
}

fn format_setsar_filter(sample_aspect_ratio: f64) -> String {
    format!("setsar=sar={sample_aspect_ratio}:max=65535")
}

/// Rounds a width or height to the even number that 4:2:0 chroma subsampling requires.
fn round_to_even(side_length: f64) -> u64 {
    2 * (side_length.clamp(2.0, MAX_SIDE_LENGTH_PIXELS) / 2.0).round() as u64
}
