//! The regions that change in front of a fixed camera.

use drft_media::{FrameGroup, Result, Sampler, VideoFile, deduplicate_frames, extract_regions};

use crate::support::{FixtureDirectory, H264_OPTIONS};

const REGION_SIDE_LENGTH: usize = 56;

#[test]
fn region_is_centered_on_an_object_that_is_visible_only_in_the_sampled_frame() {
    drft_media::require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    // At 10 frames per second, the frames 5, 15, 25 and so on are sampled.
    let video_path = fixture_directory.create_video(
        "camera.mp4",
        &format!(
            "-f lavfi -i color=gray:s=320x180:r=10:d=10 -vf \
             drawbox=60:80:16:16:red:t=fill:enable='eq(n,25)',drawbox=240:60:16:16:blue:t=fill:enable='eq(n,65)' \
             {H264_OPTIONS}"
        ),
    );
    let video = VideoFile::open(video_path).unwrap();
    let sampler = Sampler::new(&video, REGION_SIDE_LENGTH, 0.0).unwrap();
    let frame_rate = sampler.frame_rate();
    let groups: Vec<FrameGroup> = extract_regions(
        deduplicate_frames(sampler, REGION_SIDE_LENGTH),
        &video,
        frame_rate,
        REGION_SIDE_LENGTH,
    )
    .collect::<Result<_>>()
    .unwrap();

    let center_offset = (REGION_SIDE_LENGTH + 1) * (REGION_SIDE_LENGTH / 2) * 3;
    let saturated_channels_by_end_time: Vec<(f64, Option<usize>)> = groups
        .iter()
        .filter_map(|group| {
            let center_color = &group.region_pixels.as_ref()?[center_offset..center_offset + 3];
            Some((group.get_end_time(), center_color.iter().position(|&level| level > 200)))
        })
        .collect();
    assert_eq!(saturated_channels_by_end_time, [(3.0, Some(0)), (7.0, Some(2))]);
}
