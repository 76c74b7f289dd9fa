"""A reverse proxy between the browser and the server, with which a test delays requests and rewrites responses.

It also gives the page a constant origin when the server restarts on another port.
"""

import http.client
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from polling import WAIT_TIMEOUT_SECONDS
from server import ServerProcess

REPLACED_HEADER_NAMES = {"connection", "content-length", "transfer-encoding"}


@dataclass
class RequestBarrier:
    arrival_event: threading.Event = field(default_factory=threading.Event)
    release_event: threading.Event = field(default_factory=threading.Event)

    def wait_for_request(self) -> None:
        assert self.arrival_event.wait(WAIT_TIMEOUT_SECONDS), f"the page did not send the request within {WAIT_TIMEOUT_SECONDS} s"


class ReverseProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream_server: ServerProcess) -> None:
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.upstream_server = upstream_server
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.barriers_by_route: dict[tuple[str, str], RequestBarrier] = {}
        self.override_getters_by_path: dict[str, Callable[[Any], Any]] = {}
        self.request_counts_by_path: Counter[str] = Counter()

    @contextmanager
    def delay_requests(self, http_method: str, url_path: str) -> Iterator[RequestBarrier]:
        """Blocks requests for `http_method` and `url_path` until the context exits."""
        barrier = RequestBarrier()
        self.barriers_by_route[http_method, url_path] = barrier
        try:
            yield barrier
        finally:
            del self.barriers_by_route[http_method, url_path]
            barrier.release_event.set()

    @contextmanager
    def override_json(self, url_path: str, get_overrides: Callable[[Any], dict[str, Any]]) -> Iterator[None]:
        """Merges `get_overrides(response)` into each successful response for `url_path` until the context exits."""
        self.override_getters_by_path[url_path] = get_overrides
        try:
            yield
        finally:
            del self.override_getters_by_path[url_path]


class ProxyHandler(BaseHTTPRequestHandler):
    server: ReverseProxy

    def forward_request(self) -> None:
        # The browser's proxy setting also refers to this proxy, so that its background requests are rejected locally.
        if not self.path.startswith("/"):
            self.send_error(403)
            return
        url_path = urlsplit(self.path).path
        self.server.request_counts_by_path[url_path] += 1
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if barrier := self.server.barriers_by_route.get((self.command, url_path)):
            barrier.arrival_event.set()
            barrier.release_event.wait()
        if not self.server.upstream_server.process:
            return
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream_server.port, timeout=WAIT_TIMEOUT_SECONDS)
        # If either peer disconnects, close the other connection without a response.
        with suppress(OSError, http.client.HTTPException):
            connection.request(self.command, self.path, request_body or None, dict(self.headers))
            self.relay_response(url_path, connection.getresponse())
        connection.close()

    def relay_response(self, url_path: str, response: http.client.HTTPResponse) -> None:
        body = response.read()
        get_overrides = self.server.override_getters_by_path.get(url_path)
        if get_overrides and response.status == 200:
            response_json = json.loads(body)
            body = json.dumps({**response_json, **get_overrides(response_json)}).encode()
        self.send_response_only(response.status)
        for header_name, header_value in response.getheaders():
            if header_name.lower() not in REPLACED_HEADER_NAMES:
                self.send_header(header_name, header_value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_arguments: Any) -> None:
        """Disables the access log."""

    do_GET = forward_request
    do_POST = forward_request
    do_PUT = forward_request
    do_DELETE = forward_request
