//! Selects the color tags of transcoded video. Codes are those of ITU-T H.273, which every ffmpeg accepts.

use crate::probe::{FrameFormat, HdrTransfer};

/// The code of BT.709, for both primaries and transfer functions.
const BT709_CODE: u8 = 1;

/// ffprobe's names of color primaries, with their codes.
const PRIMARIES_CODES_BY_NAME: &[(&str, u8)] = &[
    ("bt709", 1),
    ("bt470m", 4),
    ("bt470bg", 5),
    ("smpte170m", 6),
    ("smpte240m", 7),
    ("film", 8),
    ("bt2020", 9),
    ("smpte431", 11),
    ("smpte432", 12),
];

/// ffprobe's names of standard dynamic range transfer functions, with their codes.
const TRANSFER_CODES_BY_NAME: &[(&str, u8)] = &[
    ("bt709", 1),
    ("bt470m", 4),
    ("bt470bg", 5),
    ("smpte170m", 6),
    ("smpte240m", 7),
    ("linear", 8),
    ("iec61966-2-4", 11),
    ("iec61966-2-1", 13),
    ("bt2020-10", 14),
    ("bt2020-12", 15),
];

/// A matrix that converts between RGB and YUV. The discriminant is its code.
#[derive(Clone, Copy)]
pub(super) enum ColorMatrix {
    Bt709 = 1,
    Bt470bg = 5,
    Smpte170m = 6,
    Bt2020 = 9,
}

impl ColorMatrix {
    fn from_name(matrix_name: &str) -> Option<Self> {
        match matrix_name {
            "bt709" => Some(Self::Bt709),
            "bt470bg" => Some(Self::Bt470bg),
            "smpte170m" => Some(Self::Smpte170m),
            "bt2020nc" => Some(Self::Bt2020),
            _ => None,
        }
    }

    /// Returns the matrix that players assume for untagged video in `frame_format`.
    fn from_frame_size(frame_format: &FrameFormat) -> Self {
        if frame_format.width >= 1280 || frame_format.height > 576 { Self::Bt709 } else { Self::Smpte170m }
    }

    /// Returns the name that the `scale` filter accepts.
    fn as_scale_filter_name(self) -> &'static str {
        match self {
            Self::Bt709 => "bt709",
            Self::Bt470bg => "bt470",
            Self::Smpte170m => "smpte170m",
            Self::Bt2020 => "bt2020",
        }
    }
}

/// The color properties of transcoded video.
#[derive(Clone, Copy)]
pub(super) struct ColorTags {
    pub matrix: ColorMatrix,
    pub primaries_code: u8,
    pub transfer_code: u8,
    pub is_full_range: bool,
}

impl ColorTags {
    /// Returns the tags of `source_format`, with players' defaults for missing tags. HDR becomes BT.709.
    pub fn from_source(source_format: &FrameFormat) -> Self {
        if get_hdr_transfer(source_format).is_some() {
            return Self {
                matrix: ColorMatrix::Bt709,
                primaries_code: BT709_CODE,
                transfer_code: BT709_CODE,
                is_full_range: false,
            };
        }
        let default_matrix = if is_rgb(source_format) {
            ColorMatrix::Bt709
        } else {
            ColorMatrix::from_frame_size(source_format)
        };
        Self {
            matrix: source_format
                .color_matrix
                .as_deref()
                .and_then(ColorMatrix::from_name)
                .unwrap_or(default_matrix),
            primaries_code: find_h273_code(PRIMARIES_CODES_BY_NAME, source_format.color_primaries.as_deref()),
            transfer_code: find_h273_code(TRANSFER_CODES_BY_NAME, source_format.color_transfer.as_deref()),
            is_full_range: is_full_range_yuv(source_format),
        }
    }

    fn as_range_name(self) -> &'static str {
        if self.is_full_range { "pc" } else { "tv" }
    }

    /// Returns the options, each preceded by a colon, that make a `scale` filter convert to these properties.
    pub fn format_scale_options(self) -> String {
        format!(":out_color_matrix={}:out_range={}", self.matrix.as_scale_filter_name(), self.as_range_name())
    }

    /// Returns the filter that tags frames. From version 7.1, ffmpeg takes the output's tags from the frames.
    pub fn format_setparams_filter(self) -> String {
        format!(
            "setparams=colorspace={}:color_primaries={}:color_trc={}:range={}",
            self.matrix as u8,
            self.primaries_code,
            self.transfer_code,
            self.as_range_name()
        )
    }

    /// Returns the output options that tag the stream. Older versions of ffmpeg ignore the frames' tags.
    pub fn format_output_options(self) -> String {
        format!(
            "-colorspace {} -color_primaries {} -color_trc {} -color_range {}",
            self.matrix as u8,
            self.primaries_code,
            self.transfer_code,
            self.as_range_name()
        )
    }
}

/// Returns the options, each preceded by a colon, that make a `scale` filter interpret `source_format` as a player does.
pub(super) fn format_scale_input_options(source_format: &FrameFormat) -> String {
    let mut scale_options = String::new();
    if source_format.color_matrix.is_none() && !is_rgb(source_format) {
        scale_options.push_str(":in_color_matrix=");
        scale_options.push_str(ColorMatrix::from_frame_size(source_format).as_scale_filter_name());
    }
    if is_full_range_yuv(source_format) {
        scale_options.push_str(":in_range=pc");
    }
    scale_options
}

pub(super) fn get_hdr_transfer(source_format: &FrameFormat) -> Option<HdrTransfer> {
    source_format.color_transfer.as_deref().and_then(HdrTransfer::from_name)
}

/// Returns the code of `property_name` in `codes_by_name`, or that of BT.709 if `property_name` is missing or unknown.
fn find_h273_code(codes_by_name: &[(&str, u8)], property_name: Option<&str>) -> u8 {
    codes_by_name
        .iter()
        .find(|(known_name, _)| Some(*known_name) == property_name)
        .map_or(BT709_CODE, |&(_, code)| code)
}

fn is_rgb(source_format: &FrameFormat) -> bool {
    let pixel_format = source_format.pixel_format.as_deref().unwrap_or_default();
    ["rgb", "bgr", "gbr", "pal8"].iter().any(|format_family| pixel_format.contains(*format_family))
}

fn is_full_range_yuv(source_format: &FrameFormat) -> bool {
    let is_jpeg_format =
        source_format.pixel_format.as_deref().is_some_and(|pixel_format| pixel_format.starts_with("yuvj"));
    is_jpeg_format || (!is_rgb(source_format) && source_format.color_range.as_deref() == Some("pc"))
}
