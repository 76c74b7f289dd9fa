//! Tests that irregular files from cameras and broadcasts are decoded with the frames and timestamps that a player shows.

use std::path::Path;

use drft_base::Span;
use drft_media::{Error, Result, Sample, Sampler, VideoFile, require_ffmpeg};

use crate::support::{
    FRAME_SIDE_LENGTH, FixtureDirectory, H264_OPTIONS, assert_flash_timing, collect_samples, edit_file,
    format_flash_input_options, select_passthrough_option,
};

const TRANSPORT_PACKET_SIZE_BYTES: usize = 188;
const AUDIO_INPUT_OPTIONS: &str = "-f lavfi -i sine=d=4:r=48000";
const YUV420P_OPTIONS: &str = "-pix_fmt yuv420p";

fn describe_corruption(video_path: &Path) -> String {
    VideoFile::open(video_path).unwrap().find_corruption().unwrap().join("; ")
}

/// Returns the span of the only white sample.
fn find_white_span(video_path: &Path) -> Span {
    let mut samples = collect_samples(video_path, 0.0);
    samples.retain(|sample| sample.pixels[0] > 128);
    assert_eq!(samples.len(), 1, "expected one white sample in {}", video_path.display());
    samples[0].span
}

#[test]
fn selects_the_default_stream_unless_it_is_a_still_image() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let flash_options = format_flash_input_options(4.0, 2.2);
    for (file_name, first_stream_duration, disposition_options) in [
        ("second.mp4", 4.0, "-disposition:v:0 0 -disposition:v:1 default"),
        ("cover.mkv", 0.04, "-disposition:v:0 default -disposition:v:1 0"),
        ("cover.mp4", 0.04, "-disposition:v:0 default -disposition:v:1 0"),
    ] {
        let input_options =
            format!("-f lavfi -i color=red:s=64x48:d={first_stream_duration} {flash_options}");
        let video_path = fixture_directory.create_video(
            file_name,
            &format!("{input_options} -map 0 -map 1 {H264_OPTIONS} {disposition_options}"),
        );
        assert_eq!(VideoFile::open(&video_path).unwrap().stream().index, 1, "source file {file_name}");
        assert_flash_timing(&video_path, 4.0, 2.2);
    }
}

#[test]
fn dropout_duration_is_preserved_in_frames_and_clips() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let input_options = format!("{},setpts=PTS+gte(T\\,1)*20/TB", format_flash_input_options(4.0, 2.2));
    let passthrough_option = select_passthrough_option();
    let video_path = fixture_directory.create_video(
        "gap.ts",
        &format!("{input_options} {passthrough_option} -bf 0 -g 10 {YUV420P_OPTIONS}"),
    );
    assert_flash_timing(&video_path, 24.0, 22.2);
    let corruption_message = describe_corruption(&video_path);
    assert!(
        corruption_message.contains("has a dropout from 1.0 s to 21.0 s"),
        "unexpected corruption message: {corruption_message}"
    );
    assert_flash_timing(&fixture_directory.create_clip(&video_path, 21.5, 23.5), 2.0, 0.7);
}

#[test]
fn a_clip_is_accurate_with_a_long_keyframe_interval() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let ffmpeg_options =
        format!("{} -g 600 -sc_threshold 0 {YUV420P_OPTIONS}", format_flash_input_options(60.0, 57.2));
    let video_path = fixture_directory.create_video("long_interval.ts", &ffmpeg_options);
    assert_flash_timing(&fixture_directory.create_clip(&video_path, 56.5, 58.5), 2.0, 0.7);
}

#[test]
fn concatenated_recordings_are_decoded_in_sequence() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let recording_options = [99.0, 4.2]
        .map(|flash_time| format!("{} -g 20 {H264_OPTIONS}", format_flash_input_options(6.0, flash_time)));
    let video_path = fixture_directory.concatenate_videos("concatenated.ts", recording_options);
    assert_flash_timing(&video_path, 12.0, 10.2);
    assert_flash_timing(&fixture_directory.create_clip(&video_path, 9.5, 11.5), 2.0, 0.7);
}

#[test]
fn an_empty_audio_stream_is_ignored() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let flash_options = format_flash_input_options(4.0, 2.2);
    fixture_directory.create_video(
        "source.ts",
        &format!("{flash_options} {AUDIO_INPUT_OPTIONS} -c:a aac {YUV420P_OPTIONS}"),
    );
    let video_path =
        fixture_directory.create_video("empty_audio.ts", "-i source.ts -c copy -bsf:a noise=dropamount=1");
    assert_flash_timing(&video_path, 4.0, 2.2);
}

#[test]
fn lost_packets_are_reported_and_do_not_change_the_duration() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let video_path = fixture_directory
        .create_video("lost.ts", &format!("-f lavfi -i testsrc2=s=192x144:r=25:d=4 -g 25 {H264_OPTIONS}"));
    assert_eq!(describe_corruption(&video_path), "");
    edit_file(&video_path, |mut file_bytes| {
        let byte_offset = file_bytes.len() / 2 / TRANSPORT_PACKET_SIZE_BYTES * TRANSPORT_PACKET_SIZE_BYTES;
        file_bytes.drain(byte_offset..byte_offset + 3 * TRANSPORT_PACKET_SIZE_BYTES);
        file_bytes
    });
    assert!((VideoFile::open(&video_path).unwrap().duration() - 4.0).abs() < 0.06);
    assert_ne!(describe_corruption(&video_path), "");
}

#[test]
fn a_truncated_file_is_decoded_up_to_the_truncation() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let create_truncated_video = |file_name: &str, muxer_options: &str| {
        let ffmpeg_options =
            format!("-f lavfi -i testsrc2=s=128x96:r=20:d=6 {YUV420P_OPTIONS} -g 1 {muxer_options}");
        let video_path = fixture_directory.create_video(file_name, &ffmpeg_options);
        edit_file(&video_path, |file_bytes| file_bytes[..file_bytes.len() * 2 / 3].to_vec());
        video_path
    };
    for (file_name, muxer_options) in [
        ("faststart.mp4", "-movflags +faststart"),
        ("fragmented.mp4", "-movflags frag_keyframe+empty_moov"),
        ("truncated.mkv", ""),
        ("truncated.avi", ""),
    ] {
        let video_path = create_truncated_video(file_name, muxer_options);
        let duration_seconds = VideoFile::open(&video_path).unwrap().duration();
        assert!(
            (3.3..4.3).contains(&duration_seconds),
            "{file_name} has a duration of {duration_seconds} s, expected 3.3 s to 4.3 s"
        );
        assert_ne!(describe_corruption(&video_path), "", "source file {file_name}");
    }

    // An MP4 file whose index was at the end cannot be opened.
    let error = VideoFile::open(create_truncated_video("no_index.mp4", "")).unwrap_err();
    assert!(matches!(error, Error::CorruptVideo { .. }), "unexpected error: {error}");
    for expected_substring in ["no_index.mp4", "truncated", "moov"] {
        assert!(error.to_string().contains(expected_substring), "unexpected error: {error}");
    }
}

#[test]
fn cuts_are_frame_accurate_in_every_container() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let input_options =
        "-f lavfi -i color=black:s=64x48:r=25:d=6,drawbox=c=white:t=fill:enable='between(n,83,102)'";
    for (file_name, codec_options) in [
        ("a.mp4", "libx264"),
        ("a.ts", "libx264"),
        ("a.h264", "libx264"),
        ("h264.avi", "libx264 -bf 3"),
        ("mpeg4.avi", "mpeg4 -bf 2"),
        ("a.mxf", "mpeg2video"),
        ("a.mpg", "mpeg2video -bf 2"),
    ] {
        let video_path = fixture_directory
            .create_video(file_name, &format!("{input_options} {YUV420P_OPTIONS} -c:v {codec_options}"));
        assert_eq!(
            find_white_span(&video_path),
            Span::new(83.0 / 25.0, 103.0 / 25.0),
            "source file {file_name}"
        );
        assert!(
            (VideoFile::open(&video_path).unwrap().duration() - 6.0).abs() < 0.01,
            "source file {file_name}"
        );
    }
}

#[test]
fn a_burst_in_variable_rate_video_is_sampled() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let passthrough_option = select_passthrough_option();
    for (file_name, end_frame_index) in [("long.mp4", 279), ("short.mp4", 269), ("long.mkv", 279)] {
        let burst_filter = format!("drawbox=c=white:t=fill:enable='gte(n,264)*lt(n,{end_frame_index})'");
        let select_filter = format!("select='eq(n,0)+between(n,264,{end_frame_index})+eq(n,529)'");
        let input_options =
            format!("-f lavfi -i color=black:s=64x48:r=25:d=22,{burst_filter},{select_filter}");
        let video_path = fixture_directory
            .create_video(file_name, &format!("{input_options} {passthrough_option} {H264_OPTIONS} -bf 0"));
        assert_eq!(
            find_white_span(&video_path),
            Span::new(264.0 / 25.0, f64::from(end_frame_index) / 25.0),
            "source file {file_name}"
        );

        let video = VideoFile::open(&video_path).unwrap();
        let reopened_video =
            VideoFile::reopen(&video_path, video.duration(), video.serialize_header()).unwrap();
        let samples: Vec<Sample> =
            Sampler::new(&reopened_video, FRAME_SIDE_LENGTH, 0.0).unwrap().collect::<Result<_>>().unwrap();
        assert!(samples == collect_samples(&video_path, 0.0), "source file {file_name}");
    }
}

#[test]
fn a_change_of_resolution_does_not_shift_timestamps() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let recording_options =
        [("64x48", "99,99"), ("128x72", "30,49")].map(|(frame_size, white_frame_range)| {
            let flash_filter = format!("drawbox=c=white:t=fill:enable='between(n,{white_frame_range})'");
            format!("-f lavfi -i color=black:s={frame_size}:r=25:d=3,{flash_filter} {H264_OPTIONS}")
        });
    let video_path = fixture_directory.concatenate_videos("resized.ts", recording_options);
    assert_eq!(find_white_span(&video_path), Span::new(4.2, 5.0));
}

#[test]
fn samples_cover_the_video_and_do_not_depend_on_the_start_time() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    for (file_name, frame_rate) in [
        ("a.mp4", "30000/1001"),
        ("a.mkv", "50"),
        ("a.avi", "24000/1001"),
        ("a.ts", "25"),
        ("slides.mp4", "0.2"),
    ] {
        let source_filter =
            format!("testsrc2=s=64x48:r={frame_rate}:d=15,negate=enable='between(t,4.3,9.6)'");
        let video_path = fixture_directory.create_video(
            file_name,
            &format!("-f lavfi -i {source_filter} {AUDIO_INPUT_OPTIONS} -g 40 {H264_OPTIONS}"),
        );
        let samples = collect_samples(&video_path, 0.0);
        let last_sample_index = samples.len() - 1;
        assert_eq!(samples[0].span.start, 0.0);
        assert_eq!(samples[last_sample_index].span.end, VideoFile::open(&video_path).unwrap().duration());
        assert!(samples.windows(2).all(|sample_pair| sample_pair[0].span.end == sample_pair[1].span.start));
        assert!((14..=17).contains(&samples.len()));
        for sample_index in [1, 5, 9, last_sample_index] {
            let start_time = samples[sample_index].span.start;
            assert!(
                collect_samples(&video_path, start_time) == samples[sample_index..],
                "the samples of {file_name} differ for start_time = {start_time} s"
            );
        }
    }
}

#[test]
fn hdr_is_tone_mapped_to_standard_range() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    // The BT.2100 signals of 0.2 and 4 times the reference white.
    for (transfer_name, signal_levels) in
        [("smpte2084", [0.4212, 0.7293]), ("arib-std-b67", [0.4559, 0.9677])]
    {
        let [gray_level, highlight_level] = signal_levels.map(|signal_level: f64| {
            let luma_level = (64.0 + 876.0 * signal_level).round();
            let source_filter =
                format!("color=s=64x48:d=1,format=yuv420p10le,lutyuv=y={luma_level}:u=512:v=512");
            let frame_tag_filter =
                format!("setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc={transfer_name}");
            let stream_tag_options =
                format!("-colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer_name}");
            let ffmpeg_options =
                format!("-f lavfi -i {source_filter},{frame_tag_filter} -c:v ffv1 {stream_tag_options}");
            collect_samples(&fixture_directory.create_video("hdr.mkv", &ffmpeg_options), 0.0)[0].pixels[1]
        });
        let expected_level = (255.0 * 0.2f64.powf(1.0 / 2.4)).round() as u8;
        assert!(
            gray_level.abs_diff(expected_level) <= 2,
            "{transfer_name}: gray_level is {gray_level}, expected {expected_level}"
        );
        assert!(
            highlight_level >= 253,
            "{transfer_name}: highlight_level is {highlight_level}, expected at least 253"
        );
    }
}

#[test]
fn a_thumbnail_contains_the_frame_at_its_time() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let flash_options = format_flash_input_options(4.0, 3.2);
    let video_path = fixture_directory
        .create_video("a.ts", &format!("{flash_options} {AUDIO_INPUT_OPTIONS} -g 20 {YUV420P_OPTIONS}"));
    for (thumbnail_time, is_white) in [(3.23, true), (3.0, false), (99.0, false)] {
        let thumbnail_path = fixture_directory.create_thumbnail(&video_path, thumbnail_time);
        assert_eq!(
            collect_samples(&thumbnail_path, 0.0)[0].pixels[0] > 128,
            is_white,
            "thumbnail_time = {thumbnail_time} s"
        );
    }
}

#[test]
fn a_clip_is_accurate_in_a_program_stream_with_missing_timestamps() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let input_options =
        "-f lavfi -i color=black:s=640x360:r=25:d=36,drawbox=c=white:t=fill:enable='between(n,770,789)'";
    let video_path =
        fixture_directory.create_video("sparse.mpg", &format!("{input_options} -c:v mpeg2video -bf 2"));
    assert_eq!(find_white_span(&fixture_directory.create_clip(&video_path, 30.0, 33.0)), Span::new(0.8, 1.6));
}

#[test]
fn muxer_warnings_for_concatenated_audio_are_not_reported_as_corruption() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let flash_options = format_flash_input_options(4.0, 2.2);
    let video_path = fixture_directory.create_video(
        "repeated.ts",
        &format!("{flash_options} {AUDIO_INPUT_OPTIONS} {H264_OPTIONS} -c:a aac"),
    );
    edit_file(&video_path, |file_bytes| file_bytes.repeat(2));
    let corruption_message = describe_corruption(&video_path);
    assert!(!corruption_message.contains("muxer"), "unexpected corruption message: {corruption_message}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_killed_decoder_yields_an_error_and_no_repeated_frames() {
    require_ffmpeg!();
    let fixture_directory = FixtureDirectory::new();
    let video_path =
        fixture_directory.create_video("long.mkv", "-f lavfi -i testsrc2=s=64x48:r=5:d=400 -c:v mpeg4");
    let expected_samples = collect_samples(&video_path, 0.0);
    let video = VideoFile::open(&video_path).unwrap();
    let mut sampler = Sampler::new(&video, FRAME_SIDE_LENGTH, 0.0).unwrap();
    sampler.next().unwrap().unwrap();

    // The decoder is this thread's only child process.
    let decoder_pid = std::fs::read_to_string("/proc/thread-self/children").unwrap();
    let kill_command = format!("kill -9 {decoder_pid}");
    assert!(std::process::Command::new("sh").args(["-c", &kill_command]).status().unwrap().success());

    let mut remaining_samples: Vec<Result<Sample>> = sampler.collect();
    assert!(matches!(remaining_samples.pop(), Some(Err(Error::FfmpegTerminated { .. }))));
    for (actual_sample, expected_sample) in remaining_samples.into_iter().zip(&expected_samples[1..]) {
        assert!(actual_sample.unwrap() == *expected_sample);
    }
}
