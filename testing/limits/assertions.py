"""Assertions about the responses to inputs at a limit."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

JsonValue: TypeAlias = Any

# A rejection may have to parse an input of 256 MiB first.
MAX_REJECTION_SECONDS = 20
WAIT_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Response:
    """The result of an HTTP request, a command or a SQL statement."""

    status: int
    is_success: bool
    text: str
    duration_seconds: float

    def assert_success(self) -> str:
        assert self.is_success, f"expected success, got status {self.status}: {self.text[:600]}"
        return self.text

    def parse_json(self) -> JsonValue:
        return json.loads(self.assert_success())

    def assert_rejection(self, expected_error: str) -> None:
        assert not self.is_success, f"expected the error `{expected_error}`, got success: {self.text[:200]}"
        assert expected_error in self.text, f"expected `{expected_error}`, got status {self.status}: {self.text[:600]}"
        assert self.duration_seconds < MAX_REJECTION_SECONDS, f"the rejection took {self.duration_seconds:.0f} s"


def assert_boundary(
    send_input: Callable[[int], Response], limit: int, expected_error: str, margin: int = 0
) -> Response:
    """Asserts that `send_input` fails for `limit + 1` and succeeds for `limit - margin`, and returns the success.

    `margin` allows for the overhead of an input whose size is measured after it has been encoded.
    """
    send_input(limit + 1).assert_rejection(expected_error)
    response = send_input(limit - margin)
    response.assert_success()
    return response


def assert_equal(actual: object, expected: object) -> None:
    assert actual == expected, f"expected {expected!r:.600}, got {actual!r:.600}"


def wait_until(description: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {WAIT_TIMEOUT_SECONDS} s waiting until {description}"
        time.sleep(0.05)
