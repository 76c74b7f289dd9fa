"""A `drft serve` process, and a client for its API."""

import json
import os
import subprocess
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from media import DEFAULT_VIDEO_NAME, SCENE_COLORS_BY_VIDEO_NAME
from polling import WAIT_TIMEOUT_SECONDS, wait_until

# A synthetic SigLIP checkpoint that embeds color names.
CHECKPOINT_DIRECTORY = Path(__file__).resolve().parents[2] / "crates/drft-video/tests/fixtures/siglip/tiny"


class ServerProcess:
    def __init__(self, executable_path: str, work_directory: Path) -> None:
        self.executable_path = executable_path
        self.video_directory = work_directory / "videos"
        self.cache_directory = work_directory / "cache"
        self.label_table_path = self.video_directory / "labels.csv"
        self.process: subprocess.Popen[bytes] | None = None
        self.port = 0
        self.token = ""

    def start(self) -> None:
        """Starts the server unless it is running, and waits until all videos are indexed."""
        if self.process:
            return
        command = [
            self.executable_path,
            "serve",
            str(self.video_directory),
            "--port",
            "0",
            "--no-open",
            "--json",
            "--pretrained",
            str(CHECKPOINT_DIRECTORY),
        ]
        environment = {**os.environ, "DRFT_CACHE": str(self.cache_directory)}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
        startup_message = json.loads(self.process.stdout.readline())
        self.port = urlsplit(startup_message["url"]).port
        self.token = startup_message["token"]
        wait_until(self.is_indexing_complete, 5 * WAIT_TIMEOUT_SECONDS)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()
            self.process = None

    def send_request(self, method: str, api_route: str, body: dict[str, Any] | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        body_bytes = json.dumps(body).encode() if body else None
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}/api/{api_route}", body_bytes, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=WAIT_TIMEOUT_SECONDS) as response:
            return json.load(response)

    def is_indexing_complete(self) -> bool:
        status = self.send_request("GET", "status")
        assert not status["error"] and not status["failures"], status
        return status["videos"] == len(SCENE_COLORS_BY_VIDEO_NAME) and status["indexing"] is None

    def get_video_id(self, video_name: str) -> str:
        return next(video["id"] for video in self.send_request("GET", "videos") if video["name"] == video_name)

    def get_labels(self) -> list[dict[str, Any]]:
        return self.send_request("GET", "labels")["labels"]

    def get_label_rows(self) -> list[tuple[float, float, str]]:
        """Returns the start, end and query of each label in file order, with times rounded to 0.1 s."""
        return [(round(label["start"], 1), round(label["end"], 1), label["query"]) for label in self.get_labels()]

    def add_label(self, start_seconds: float, end_seconds: float, query: str, video_name: str = DEFAULT_VIDEO_NAME) -> dict[str, Any]:
        body = {"id": self.get_video_id(video_name), "start": start_seconds, "end": end_seconds, "query": query}
        return self.send_request("POST", "labels", body)["label"]

    def update_label(self, label: dict[str, Any], **changed_fields: Any) -> None:
        body = {
            "expected_version": label["version"],
            "start": label["start"],
            "end": label["end"],
            "query": label["query"],
            **changed_fields,
        }
        self.send_request("PUT", f"labels/{quote(label['label_id'])}", body)

    def delete_label(self, label: dict[str, Any]) -> None:
        self.send_request("DELETE", f"labels/{quote(label['label_id'])}?expected_version={quote(label['version'])}")
