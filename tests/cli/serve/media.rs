//! Playback segments, thumbnails and clips.

use std::process::Command;

use super::harness::{TestServer, create_sandbox_with_videos, run_ffmpeg};
use crate::sandbox::{Sandbox, get_number};

/// Returns the installed ffmpeg's name for the frame rate mode option, which version 5.1 renamed.
fn detect_frame_rate_mode_option() -> &'static str {
    let help_output = Command::new("ffmpeg").args(["-h", "long"]).output().unwrap().stdout;
    if String::from_utf8_lossy(&help_output).contains("-fps_mode") { "-fps_mode" } else { "-vsync" }
}

fn has_encoder(encoder_name: &str) -> bool {
    let encoder_list = Command::new("ffmpeg").arg("-encoders").output().unwrap().stdout;
    String::from_utf8_lossy(&encoder_list).split_whitespace().any(|word| word == encoder_name)
}

#[test]
fn segments_of_any_container_match_search_times_and_have_continuous_audio() {
    drft_media::require_ffmpeg!();
    let sandbox = Sandbox::new();
    sandbox.write_file("videos/notes.txt", "");
    // libvpx is an optional component of ffmpeg.
    let video_names = ["a.mp4", "b.ts", "c.avi", if has_encoder("libvpx") { "d.webm" } else { "d.mkv" }];
    for video_name in video_names {
        let filter_graph = "color=green:s=64x48:r=25:d=14,drawbox=c=red:t=fill:enable='gte(n,225)'";
        run_ffmpeg(
            &sandbox,
            &format!("-f lavfi -i {filter_graph} -f lavfi -i sine=d=5 -g 70 videos/{video_name}"),
        );
    }
    let server = TestServer::start(&sandbox);
    let frame_rate_mode_option = detect_frame_rate_mode_option();
    for video_name in video_names {
        let video_id = server.get_video_id(video_name);
        let start_seconds =
            get_number(&server.get_json(&format!("find?q=red&within={video_name}"))["moments"][0]["start"]);
        assert_eq!(server.get_json(&format!("video?id={video_id}"))["rate"], 25.0);
        sandbox.write_file("segment.mp4", server.get_bytes(&format!("segment?id={video_id}&index=2")));
        let video_output_options =
            format!("-s 1x1 -pix_fmt rgb24 {frame_rate_mode_option} passthrough -f rawvideo pixels");
        run_ffmpeg(&sandbox, &format!("-i segment.mp4 {video_output_options} -ac 1 -f u8 audio"));
        let pixels = sandbox.read_bytes("pixels");
        let first_red_frame_index = pixels.chunks(3).position(|pixel| pixel[0] > 128).unwrap();
        assert_eq!(pixels.len() / 3, 100, "{video_name}");
        assert_eq!(first_red_frame_index as f64, ((start_seconds - 8.0) * 25.0).round(), "{video_name}");
        assert!(sandbox.read_bytes("audio").len() >= 4 * 48_000, "{video_name}");
        assert!(server.get_bytes(&format!("thumbnail?id={video_id}&time=10")).starts_with(b"\xff\xd8"));
    }
}

#[test]
fn concurrent_clip_requests_all_succeed() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    let video_id = server.get_video_id("1/cam.mp4");
    let download_clip = |start_seconds: u32| {
        server.get_bytes(&format!("clip?id={video_id}&start={start_seconds}&end={}", start_seconds + 2))
    };
    std::thread::scope(|scope| {
        let first_download = scope.spawn(|| download_clip(0));
        let second_clip = download_clip(7);
        let first_clip = first_download.join().unwrap();
        assert_eq!(&first_clip[4..8], b"ftyp");
        assert_eq!(&second_clip[4..8], b"ftyp");
        assert_ne!(first_clip, second_clip);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn ffmpeg_is_killed_when_the_client_disconnects() {
    use std::io::Write;
    use std::time::{Duration, Instant};

    use super::harness::wait_until;

    drft_media::require_ffmpeg!();
    let sandbox = Sandbox::new();
    sandbox.write_file("videos/notes.txt", "");
    // A clip of 600 s at 3840x2160 is still being encoded when the client disconnects.
    run_ffmpeg(&sandbox, "-f lavfi -i color=red:s=3840x2160:r=1/150:d=600 -preset ultrafast videos/slow.mp4");
    let server = TestServer::start(&sandbox);
    let address = server.origin.trim_start_matches("http://");
    let video_id = server.get_video_id("slow.mp4");
    let is_ffmpeg_encoding = || {
        let process_entries = std::fs::read_dir("/proc").unwrap().flatten();
        process_entries.map(|entry| entry.path()).any(|process_path| {
            process_path.join("cwd").canonicalize().ok() == sandbox.resolve_path("").canonicalize().ok()
                && std::fs::read_to_string(process_path.join("cmdline"))
                    .is_ok_and(|command_line| command_line.contains("libx264"))
        })
    };
    let mut connection = std::net::TcpStream::connect(address).unwrap();
    let request_target = format!("/api/clip?id={video_id}&start=0&end=600&token={}", server.token);
    write!(connection, "GET {request_target} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    wait_until(is_ffmpeg_encoding);
    drop(connection);
    let disconnect_time = Instant::now();
    wait_until(|| !is_ffmpeg_encoding());
    assert!(disconnect_time.elapsed() < Duration::from_secs(15));
}
