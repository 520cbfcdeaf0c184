"""Logging kern's calls, for a trace and for the advisor."""

from __future__ import annotations

import json
import threading
from dataclasses import dataclass, fields
from typing import Literal, Self

from kern import _native
from kern._runtime import device_number


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One slow way of calling kern, however often it occurred. The last four are None until it is measured.

    Args:
        reason: Why it was not measured.
        logged_seconds: The time of the calls concerned.
        seconds_as_is, seconds_as_advised: Of one occurrence.
        saved_seconds: What all occurrences together would save.
    """

    pattern: str
    device: str
    problem: str
    advice: str
    verdict: Literal["not_measured", "helps", "does_not_help"]
    reason: str
    occurrences: int
    logged_seconds: float
    seconds_as_is: float | None
    seconds_as_advised: float | None
    speedup: float | None
    saved_seconds: float | None


class Profile:
    """The calls of all threads during a `with` block, and what the advisor finds in them. See profile()."""

    def __init__(self, *, max_bytes: int = 64 << 20) -> None:
        if max_bytes <= 0:
            raise ValueError(f"max_bytes must be positive, not {max_bytes}")
        self._log = _native.log_create(max_bytes)
        self._report: object = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        _native.log_activate(self._log)
        self._report = None
        return self

    def __exit__(self, *error: object) -> None:
        _native.log_activate(None)
        # Made now, while the tables' pages can still be inspected.
        self._report = _native.report_create(self._log)

    def measure(self, *, seconds: float = 2.0, max_bytes: int = 1 << 30) -> None:
        """Times each finding as it is and as advised, on scratch data. The limits are for each device."""
        if not (seconds > 0 and max_bytes > 0):
            raise ValueError(f"seconds and max_bytes must be positive, not {seconds} and {max_bytes}")
        for device in sorted({finding.device for finding in self.findings}):
            with self._lock:
                _native.report_measure(self._finished_report(), device_number(device), seconds, max_bytes)

    @property
    def findings(self) -> list[Finding]:
        """The findings, with the largest saving first."""
        names = [field.name for field in fields(Finding)]
        return [
            Finding(**{n: found[n] for n in names}) for found in json.loads(self.report("json"))["findings"]
        ]

    def report(self, format: Literal["text", "json"] = "text") -> str:
        """The findings, in words or as versioned JSON."""
        with self._lock:
            return _native.report_write(self._finished_report(), format).decode()

    def trace(self) -> str:
        """The calls, as JSON in Chrome's trace event format, which Perfetto opens."""
        return _native.log_trace(self._log).decode()

    def _finished_report(self) -> object:
        if self._report is None:
            raise RuntimeError("a profile has a report once its `with` block has ended")
        return self._report


def profile(*, max_bytes: int = 64 << 20) -> Profile:
    """Logs kern's calls within a `with` block. Only one can be open at a time.

    A call takes 100 to 300 of the log's `max_bytes`. Once it is full, later calls are only counted.
    """
    return Profile(max_bytes=max_bytes)
