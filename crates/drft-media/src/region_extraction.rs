//! Decodes the regions that changed on a fixed camera, at a higher resolution than the sampled frames.

use std::io::Read;

use crate::box_filter::{PixelSquare, resize_square};
use crate::cell_means::CellMeans;
use crate::decoder::spawn_rgb_decoder;
use crate::deduplication::FrameGroup;
use crate::error::Result;
use crate::filters::SCALE_FILTER_FLAGS;
use crate::fixed_camera::{DownsampledGroup, GroupSequence, WindowPartitioner};
use crate::region_detection::{Background, MAX_ZOOM_FACTOR};
use crate::video_file::VideoFile;

/// The maximum number of frames that one ffmpeg process selects, because ffmpeg limits the depth of an expression.
const MAX_SELECTED_FRAME_COUNT: usize = 48;
/// A frame whose aspect ratio, or its reciprocal, exceeds this limit is resized to the limit.
const MAX_ASPECT_RATIO: f64 = 8.0;

/// Sets [`FrameGroup::region_pixels`] in the `groups` of `video` that a fixed camera recorded, and splits the
/// interpolated groups among them. Other groups are unchanged.
///
/// `frame_rate` and `side_length` are those of the [`Sampler`](crate::Sampler). Starting at the end of any group
/// without [`FrameGroup::is_window_continued`] yields the same subsequent groups.
pub fn extract_regions(
    groups: impl Iterator<Item = Result<FrameGroup>>,
    video: &VideoFile,
    frame_rate: usize,
    side_length: usize,
) -> impl Iterator<Item = Result<FrameGroup>> {
    let region_decoder = RegionDecoder::new(video, frame_rate, side_length);
    WindowPartitioner::new(groups, side_length).flat_map(move |sequence| {
        let sequence_groups = sequence.and_then(|sequence| match sequence {
            GroupSequence::SingleGroup(group) => Ok(vec![group]),
            GroupSequence::FixedCameraWindow(window_groups) => region_decoder.attach_regions(window_groups),
        });
        match sequence_groups {
            Ok(groups) => groups.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        }
    })
}

/// A region to decode, and the group that receives its pixels.
struct RegionRequest<'a> {
    group: &'a mut FrameGroup,
    square: PixelSquare,
}

struct RegionDecoder<'a> {
    video: &'a VideoFile,
    frame_rate: f64,
    /// The width and height that a region is resized to, in pixels.
    side_length: usize,
    /// The width and height of the decoded frames, at which the smallest region has `side_length` pixels on each side.
    frame_size: [usize; 2],
}

impl<'a> RegionDecoder<'a> {
    fn new(video: &'a VideoFile, frame_rate: usize, side_length: usize) -> Self {
        let aspect_ratio = video.stream().aspect_ratio.clamp(1.0 / MAX_ASPECT_RATIO, MAX_ASPECT_RATIO);
        let short_side = (MAX_ZOOM_FACTOR * side_length) as f64;
        let frame_size = [aspect_ratio, aspect_ratio.recip()]
            .map(|scale_factor| (short_side * scale_factor.max(1.0)).round() as usize);
        Self { video, frame_rate: frame_rate as f64, side_length, frame_size }
    }

    /// Returns the groups of the window `window_groups`, each with the pixels of its region if it has one.
    fn attach_regions(&self, mut window_groups: Vec<DownsampledGroup>) -> Result<Vec<FrameGroup>> {
        let weighted_frames: Vec<(&CellMeans, f64)> = window_groups
            .iter()
            .map(|DownsampledGroup { group, cells }| (cells, group.get_end_time() - group.start_time))
            .collect();
        let background = Background::from_weighted_frames(&weighted_frames);
        let mut requests: Vec<RegionRequest<'_>> = window_groups
            .iter_mut()
            .filter_map(|DownsampledGroup { group, cells }| {
                let square = background.detect_region(cells, self.frame_size)?;
                Some(RegionRequest { group, square })
            })
            .collect();
        for request_batch in requests.chunks_mut(MAX_SELECTED_FRAME_COUNT) {
            self.decode_regions(request_batch)?;
        }
        Ok(window_groups.into_iter().map(|downsampled_group| downsampled_group.group).collect())
    }

    /// Decodes the non-empty `requests`, which are in frame order, with one ffmpeg process.
    fn decode_regions(&self, requests: &mut [RegionRequest<'_>]) -> Result<()> {
        let [width, height] = self.frame_size;
        let first_frame_index = requests[0].group.frame_index;
        let end_timestamp = requests[requests.len() - 1].group.frame_index - first_frame_index + 1;
        let selection_terms: Vec<String> = requests
            .iter()
            .map(|request| format!("eq(pts,{})", request.group.frame_index - first_frame_index))
            .collect();
        let frame_filters = format!(
            "trim=end_pts={end_timestamp},select='{}',setpts=N,scale={width}:{height}:{SCALE_FILTER_FLAGS}",
            selection_terms.join("+")
        );
        let mut process = spawn_rgb_decoder(
            self.video,
            self.frame_rate,
            first_frame_index,
            frame_filters,
            self.frame_size,
        )?;
        let mut frame_pixels = vec![0u8; width * height * 3];
        for request in requests {
            if process.stdout().read_exact(&mut frame_pixels).is_err() {
                // If ffmpeg succeeded, the file is truncated and the remaining groups have no region.
                return process.wait_for_exit().map(drop);
            }
            request.group.region_pixels =
                Some(resize_square(&frame_pixels, width, request.square, [self.side_length; 2]));
        }
        Ok(())
    }
}
