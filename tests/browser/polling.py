"""Polling functions that wait for conditions outside the DOM."""

import time
from collections.abc import Callable
from typing import Any

WAIT_TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.05


def wait_until_equal(get_actual_value: Callable[[], Any], expected_value: Any, timeout_seconds: float = WAIT_TIMEOUT_SECONDS) -> None:
    deadline = time.monotonic() + timeout_seconds
    while (actual_value := get_actual_value()) != expected_value:
        assert time.monotonic() < deadline, f"expected {expected_value!r}, but got {actual_value!r} after {timeout_seconds} s"
        time.sleep(POLL_INTERVAL_SECONDS)


def wait_until(predicate: Callable[[], bool], timeout_seconds: float = WAIT_TIMEOUT_SECONDS) -> None:
    wait_until_equal(predicate, True, timeout_seconds)
