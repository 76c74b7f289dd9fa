"""Measures the API latency of `drft serve`. If the server is still indexing, runs a load test instead.

    serve.py DRFT LABELS.csv VIDEO_DIRECTORY [OTHER_DIRECTORIES...]

The queries come from LABELS.csv. Thumbnails and playback segments are requested only for VIDEO_DIRECTORY, so the other
directories may contain placeholder files.
"""

import csv
import json
import random
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

LOAD_ROUND_COUNT = 6
LOAD_ROUND_DURATION_SECONDS = 35
LOAD_CLIENT_COUNT = 20
# A browser's connection limit for one host.
MAX_CONNECTION_COUNT = 6
# The number of results that the page requests for a new query.
PAGE_SIZE = 12
SEGMENT_DURATION_SECONDS = 4


class ApiClient:
    """An HTTP client for a `drft serve --json` process."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        startup_message = json.loads(process.stdout.readline())
        self.host = urlsplit(startup_message["url"]).netloc
        self.token = startup_message["token"]
        self.pid = process.pid

    def get_bytes(self, route: str, **parameters: object) -> bytes:
        url = f"http://{self.host}/api/{route}?{urlencode({**parameters, 'token': self.token})}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return bytes(response.read())

    def get_json(self, route: str, **parameters: object) -> Any:
        return json.loads(self.get_bytes(route, **parameters))

    def read_rss_megabytes(self) -> int:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)])) // 1024


def measure_median_seconds(tasks: list[Callable[[], object]]) -> float:
    def measure_duration_seconds(task: Callable[[], object]) -> float:
        start_time = time.perf_counter()
        task()
        return time.perf_counter() - start_time

    return round(statistics.median(map(measure_duration_seconds, tasks)), 3)


def fetch_thumbnails(client: ApiClient, moments: list[Any]) -> None:
    def fetch_thumbnail(moment: Any) -> bytes:
        return client.get_bytes("thumbnail", id=moment["id"], time=(moment["start"] + moment["end"]) / 2)

    with ThreadPoolExecutor(MAX_CONNECTION_COUNT) as thread_pool:
        list(thread_pool.map(fetch_thumbnail, moments))


def send_random_requests(client: ApiClient, queries: list[str], videos: list[Any], deadline: float, seed: int) -> int:
    """Alternates searches and playback requests until `deadline`, and returns the number of requests."""
    rng = random.Random(seed)
    request_count = 0
    while time.monotonic() < deadline:
        video = rng.choice(videos)
        client.get_json("find", q=rng.choice(queries), top=PAGE_SIZE)
        client.get_bytes("segment", id=video["id"], index=rng.randrange(int(video["duration"] / SEGMENT_DURATION_SECONDS)))
        request_count += 2
    return request_count


def run_load_test(client: ApiClient, queries: list[str], videos: list[Any]) -> None:
    for round_index in range(LOAD_ROUND_COUNT):
        deadline = time.monotonic() + LOAD_ROUND_DURATION_SECONDS
        seeds = range(LOAD_CLIENT_COUNT * round_index, LOAD_CLIENT_COUNT * (round_index + 1))
        with ThreadPoolExecutor(LOAD_CLIENT_COUNT) as thread_pool:
            request_count = sum(thread_pool.map(partial(send_random_requests, client, queries, videos, deadline), seeds))
        print(json.dumps({
            "requests": request_count,
            "megabytes": client.read_rss_megabytes(),
            "indexing": client.get_json("status")["indexing"],
        }), flush=True)


def measure_latency(client: ApiClient, queries: list[str], videos: list[Any], indexed_duration_seconds: float) -> None:
    directory_name = "/".join(videos[0]["name"].split("/")[:-1])
    find_moments = partial(client.get_json, "find")
    result_pages = [find_moments(q=query, top=PAGE_SIZE, within=directory_name)["moments"] for query in queries[:5]]
    print(json.dumps({
        "hours": round(indexed_duration_seconds / 3600, 1),
        "one video": measure_median_seconds([partial(find_moments, q=query, top=1, id=videos[0]["id"]) for query in queries[5:20]]),
        "search": measure_median_seconds([partial(find_moments, q=query, top=PAGE_SIZE) for query in queries[20:35]]),
        "first thumbnails": measure_median_seconds([partial(fetch_thumbnails, client, result_pages[0])]),
        "later thumbnails": measure_median_seconds([partial(fetch_thumbnails, client, page) for page in result_pages[1:]]),
    }), flush=True)


def run_benchmark(client: ApiClient, queries: list[str], video_directory: Path) -> None:
    while not client.get_json("status")["videos"]:
        time.sleep(0.2)
    time.sleep(1)
    status = client.get_json("status")
    videos = [video for video in client.get_json("videos") if (video_directory / Path(video["name"]).name).is_file()]
    if status["indexing"]:
        run_load_test(client, queries, videos)
    else:
        measure_latency(client, queries, videos, status["seconds"])


def main() -> None:
    executable_path, labels_path, *video_directories = sys.argv[1:]
    queries = [label["query"] for label in csv.DictReader(Path(labels_path).read_text().splitlines())]
    command = [executable_path, "serve", *video_directories, "--port", "0", "--no-open", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            run_benchmark(ApiClient(process), queries, Path(video_directories[0]))
        finally:
            process.kill()


if __name__ == "__main__":
    main()
