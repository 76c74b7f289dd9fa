//! Starts a server process and sends requests to it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, run_process};

/// Selects the SigLIP test checkpoint, which matches the queries `red` and `blue` to frames of that color.
pub const SIGLIP_FIXTURE_FLAGS: &str = concat!(
    "--device cpu --pretrained '",
    env!("CARGO_MANIFEST_DIR"),
    "/crates/drft-video/tests/fixtures/siglip/tiny'"
);
pub const LABEL_TABLE_PATH: &str = "videos/labels.csv";
const POLL_TIMEOUT: Duration = Duration::from_secs(120);

pub struct TestServer {
    pub process: Child,
    pub origin: String,
    pub token: String,
    client: Client,
}

pub struct JsonResponse {
    pub status_code: u16,
    /// `Null` if the body is not JSON.
    pub body: Value,
}

impl JsonResponse {
    /// Asserts that `status_code` equals `expected_status`, and returns `body`.
    #[track_caller]
    pub fn expect_status(self, expected_status: u16) -> Value {
        assert_eq!(self.status_code, expected_status, "{}", self.body);
        self.body
    }
}

#[track_caller]
pub fn wait_until(mut predicate: impl FnMut() -> bool) {
    let deadline = Instant::now() + POLL_TIMEOUT;
    while !predicate() {
        assert!(Instant::now() < deadline, "`predicate` is still false after {POLL_TIMEOUT:?}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn send_request(request: RequestBuilder) -> JsonResponse {
    let response = request.send().unwrap();
    let status_code = response.status().as_u16();
    JsonResponse { status_code, body: serde_json::from_slice(&response.bytes().unwrap()).unwrap_or_default() }
}

#[track_caller]
pub fn get_string(json_object: &Value, key: &str) -> String {
    json_object[key].as_str().unwrap_or_else(|| panic!("{key} is not a string in {json_object}")).to_owned()
}

pub fn run_ffmpeg(sandbox: &Sandbox, arguments: &str) {
    run_process(
        Command::new("ffmpeg").arg("-y").args(arguments.split(' ')).current_dir(sandbox.resolve_path("")),
    );
}

/// Writes a green video of 16 s to `videos/VIDEO_NAME`. It shows `color` from 6.4 s to 9.6 s.
pub fn create_video(sandbox: &Sandbox, video_name: &str, color: &str) {
    sandbox.write_file(&format!("videos/{video_name}"), "");
    let filter_graph =
        format!("color=green:s=64x48:r=5:d=16,drawbox=c={color}:t=fill:enable='between(n,32,47)'");
    run_ffmpeg(sandbox, &format!("-f lavfi -i {filter_graph} videos/{video_name}"));
}

/// Returns a sandbox in which `videos/1/cam.mp4` has a red moment and `videos/2/cam.mp4` has a blue moment.
pub fn create_sandbox_with_videos() -> Sandbox {
    let sandbox = Sandbox::new();
    create_video(&sandbox, "1/cam.mp4", "red");
    create_video(&sandbox, "2/cam.mp4", "blue");
    sandbox
}

impl TestServer {
    /// Serves `videos`, and waits until indexing is complete.
    pub fn start(sandbox: &Sandbox) -> Self {
        Self::from_command(Self::build_command(sandbox))
    }

    pub fn build_command(sandbox: &Sandbox) -> Command {
        sandbox.build_command(&format!("serve videos {SIGLIP_FIXTURE_FLAGS} --port 0 --no-open --json"))
    }

    /// Runs `command`, and waits until indexing is complete.
    pub fn from_command(mut command: Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let first_line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let startup_message: Value = first_line.parse().unwrap();
        let (origin, token) = startup_message["url"].as_str().unwrap().split_once("/?token=").unwrap();
        assert!(
            origin.starts_with("http://127.0.0.1:") && startup_message["token"] == token,
            "{startup_message}"
        );
        let client = Client::builder().no_proxy().build().unwrap();
        let server = Self { process, origin: origin.into(), token: token.into(), client };
        server.wait_for_indexing();
        server
    }

    pub fn wait_for_indexing(&self) {
        wait_until(|| self.get_json("status")["indexing"].is_null());
    }

    pub fn build_anonymous_request(&self, method: Method, url_path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{url_path}", self.origin))
    }

    /// Builds an authenticated request for `/api/ROUTE`.
    pub fn build_request(&self, method: Method, route: &str) -> RequestBuilder {
        self.build_anonymous_request(method, &format!("/api/{route}")).bearer_auth(&self.token)
    }

    pub fn build_json_request(&self, method: Method, route: &str, request_body: &Value) -> RequestBuilder {
        self.build_request(method, route)
            .header("content-type", "application/json")
            .body(request_body.to_string())
    }

    /// Builds a request that labels 1 s of `video_id` from `start_seconds` with `query`.
    pub fn build_create_label_request(
        &self,
        video_id: &str,
        start_seconds: f64,
        query: &str,
    ) -> RequestBuilder {
        let request_body =
            json!({"id": video_id, "start": start_seconds, "end": start_seconds + 1.0, "query": query});
        self.build_json_request(Method::POST, "labels", &request_body)
    }

    pub fn post_json(&self, route: &str, request_body: &Value) -> JsonResponse {
        send_request(self.build_json_request(Method::POST, route, request_body))
    }

    /// Replaces `label`, which is a label object from an API response, with a label for `query` that lasts 1 s
    /// from `start_seconds`.
    pub fn update_label(&self, label: &Value, start_seconds: f64, query: &str) -> JsonResponse {
        let request_body = json!({"expected_version": label["version"], "start": start_seconds, "end": start_seconds + 1.0, "query": query});
        send_request(self.build_json_request(
            Method::PUT,
            &format!("labels/{}", get_string(label, "label_id")),
            &request_body,
        ))
    }

    /// Deletes `label`, which is a label object from an API response.
    pub fn delete_label(&self, label: &Value) -> JsonResponse {
        let route = format!(
            "labels/{}?expected_version={}",
            get_string(label, "label_id"),
            get_string(label, "version")
        );
        send_request(self.build_request(Method::DELETE, &route))
    }

    /// Sends `action_name`, which is `undo` or `redo`, for `change_id`.
    pub fn apply_change(&self, change_id: &str, action_name: &str) -> JsonResponse {
        send_request(self.build_request(Method::POST, &format!("changes/{change_id}/{action_name}")))
    }

    pub fn list_labels(&self) -> Vec<Value> {
        self.get_json("labels")["labels"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn get_json(&self, route: &str) -> Value {
        send_request(self.build_request(Method::GET, route)).expect_status(200)
    }

    pub fn get_bytes(&self, route: &str) -> Vec<u8> {
        let response = self.build_request(Method::GET, route).send().unwrap();
        response.error_for_status().unwrap().bytes().unwrap().into()
    }

    pub fn get_video_id(&self, video_name: &str) -> String {
        let videos = self.get_json("videos");
        get_string(videos.as_array().unwrap().iter().find(|video| video["name"] == video_name).unwrap(), "id")
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
