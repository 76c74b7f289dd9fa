//! Authentication, input validation and limits.

use reqwest::Method;

use super::harness::{
    LABEL_TABLE_PATH, TestServer, create_sandbox_with_videos, get_string, run_ffmpeg, send_request,
};

#[test]
fn unauthorized_invalid_and_oversized_requests_are_rejected() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    run_ffmpeg(&sandbox, "-f lavfi -i color=red:s=16x16:r=1:d=700 videos/long.mp4");
    let server = TestServer::start(&sandbox);
    let video_id = server.get_video_id("long.mp4");
    let build_get_request = |route: &str| server.build_request(Method::GET, route);
    let build_post_request = |route: &str| server.build_request(Method::POST, route);
    let build_anonymous_get_request = |url_path: &str| server.build_anonymous_request(Method::GET, url_path);
    let test_cases = [
        (401, build_anonymous_get_request("/api/status")),
        (401, build_anonymous_get_request("/api/find?q=red&token=").bearer_auth("0".repeat(32))),
        (401, build_anonymous_get_request("/api/status?ticket=")),
        (401, server.build_anonymous_request(Method::POST, &format!("/api/train?token={}", server.token))),
        (403, build_get_request("status").header("host", "videos.example")),
        (403, build_anonymous_get_request("/").header("host", "localhost.example:80")),
        (
            403,
            server.build_create_label_request(&video_id, 1.0, "red").header("origin", "http://localhost:1"),
        ),
        (403, build_get_request("status").header("origin", "null")),
        (404, build_anonymous_get_request("/page/..%2FCargo.toml")),
        (404, build_get_request("segment?id=videos/long.mp4")),
        (404, build_get_request("thumbnail?id=../cache/index/about.json")),
        (404, server.build_create_label_request("videos/long.mp4", 1.0, "red")),
        (404, build_get_request("find?picture=0")),
        (404, build_get_request("find?q=red&within=3")),
        (404, server.build_request(Method::DELETE, "labels/0?expected_version=0")),
        (404, build_post_request("changes/0/undo")),
        (400, server.build_request(Method::DELETE, "labels/0")),
        (400, build_get_request("find?q=+")),
        (400, build_get_request(&format!("find?q={}", "a".repeat(2001)))),
        (400, build_get_request("find?q=red&top=101")),
        (400, build_get_request("find?q=red&top=many")),
        (400, build_get_request("find?q=red&top=1&all=true")),
        (400, build_get_request("find?q=red&all=yes")),
        (400, build_get_request(&format!("find?like={video_id}&start=NaN&end=1"))),
        (400, build_get_request(&format!("segment?id={video_id}&index=175"))),
        (400, build_get_request(&format!("clip?id={video_id}&start=0&end=601"))),
        (400, server.build_create_label_request(&video_id, 700.0, "red")),
        (400, server.build_create_label_request(&video_id, 1.0, "...")),
        (400, build_post_request("pictures").body("ffconcat version 1.0\nfile ../videos/long.mp4")),
        (400, build_post_request("train")),
        (413, server.build_create_label_request(&video_id, 1.0, &"a".repeat(64 << 10))),
        (413, build_post_request("pictures").body(vec![0; (20 << 20) + 1])),
    ];
    for (case_index, (expected_status, request)) in test_cases.into_iter().enumerate() {
        let response = send_request(request);
        assert_eq!(response.status_code, expected_status, "case {case_index}: {}", response.body);
        assert!(response.body["error"].is_string(), "case {case_index}: {}", response.body);
    }
    assert!(!sandbox.resolve_path(LABEL_TABLE_PATH).exists());

    sandbox.write_file(LABEL_TABLE_PATH, "video,start,end,query\nlong.mp4,,2,incomplete row\n");
    let error_body =
        send_request(TestServer::start(&sandbox).build_create_label_request(&video_id, 1.0, "red"))
            .expect_status(422);
    assert!(get_string(&error_body, "error").contains("line 2"), "{error_body}");

    let page_response = build_anonymous_get_request("/").send().unwrap();
    assert!(
        page_response.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'self'")
    );
    assert!(!page_response.text().unwrap().contains(&server.token));
}

#[cfg(target_os = "linux")]
#[test]
fn server_listens_only_on_loopback() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    let server = TestServer::start(&sandbox);
    let port: u16 = server.origin.rsplit(':').next().unwrap().parse().unwrap();
    let socket_table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    assert!(socket_table.contains(&format!("0100007F:{port:04X} 00000000:0000 0A")));
}
