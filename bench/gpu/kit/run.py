"""One run of a command: its selection, its time limit, its verdicts and its archive."""

import fnmatch
import itertools
import json
import shutil
import signal
import tarfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kit import bundle
from kit.processes import POLL_SECONDS, Follower, Process

MOST_SECONDS = 480
CLOSING_SECONDS = 2  # of the limit, for stopping processes and writing the archive
FORMAT_VERSION = 1
MOST_FAILURES_SHOWN, FAILURE_WIDTH = 16, 220
REHEARSAL_NOTICE = "This is a rehearsal in the emulator: its times mean nothing."


@dataclass(frozen=True)
class Options:
    command: str
    results: Path
    parts: Sequence[str]
    filters: Sequence[str]
    seconds: float
    package: Path | None


class Run:
    """Collects its files in a folder, which finish() turns into an archive of the same name.

    results.json is replaced whole after each verdict, so a run that is killed leaves a valid one.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self._began = time.monotonic()
        self._is_interrupted = False
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._interrupt)

        self.folder = unused_folder(options.results, options.command)
        self.logs = self.folder / "logs"
        self.logs.mkdir(parents=True)
        self.machine: dict[str, Any] = {}
        self.entries: list[dict[str, Any]] = []
        self.without_tool: dict[str, str] = {}  # the parts that the card's vendor has no tool for, and why
        self.summary: list[str] = []  # the tables that finish() prints before the verdicts
        self._save(is_finished=False)
        if bundle.IS_REHEARSAL:
            self.say(REHEARSAL_NOTICE)

    def _interrupt(self, *_: object) -> None:
        self._is_interrupted = True

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_cut_off(self) -> bool:
        limit = max(self.options.seconds - CLOSING_SECONDS, self.options.seconds / 2)
        return self._is_interrupted or self.elapsed > limit

    def select(self, part: str, names: Iterable[str]) -> list[str]:
        """Those of a part's `names` that --only and --filter leave."""
        if part not in self.options.parts:
            return []
        globs = self.options.filters or ["*"]
        return [
            name
            for name in names
            if any(fnmatch.fnmatchcase(text, glob) for glob in globs for text in (name, f"{part}/{name}"))
        ]

    def say(self, text: str) -> None:
        with (self.folder / "output.txt").open("a") as file:
            print(text, file=file)
        try:
            print(text, flush=True)
        except BrokenPipeError:  # the reader of a pipeline was stopped first
            self._is_interrupted = True

    def relay(self, process: Process) -> bool:
        """Says what a process prints, until it ends. Gives False if the run is cut off first."""
        output, is_running = Follower(process.log), True
        while is_running and not self.is_cut_off:
            time.sleep(POLL_SECONDS)
            is_running = process.is_running()
            for line in output.new_lines():
                self.say(line)
        return not is_running

    def judge(self, part: str, name: str, failure: str | None, **results: Any) -> None:
        """Records the verdict on a suite, a case or a row, with whatever was measured."""
        self.entries.append({"part": part, "name": name})
        self.amend(self.entries[-1], failure, **results)

    def amend(self, entry: dict[str, Any], failure: str | None, **results: Any) -> None:
        entry.update(failure=failure, **results)
        self._save(is_finished=False)
        if failure:
            self.say(f"[{self.elapsed:3.0f} s] FAILED {entry['part']}/{entry['name']}: {failure}")

    def entries_of(self, part: str) -> list[dict[str, Any]]:
        return [entry for entry in self.entries if entry["part"] == part]

    def write(self, name: str, text: str) -> None:
        """Replaces a file of the results atomically."""
        draft = self.logs / f"{name}.draft"
        draft.write_text(text)
        draft.replace(self.folder / name)

    def _save(self, is_finished: bool) -> None:
        contents = {
            "version": FORMAT_VERSION,
            "command": self.options.command,
            "rehearsal": bundle.IS_REHEARSAL,
            "finished": is_finished,
            "machine": self.machine,
            "results": self.entries,
            "without_tool": self.without_tool,
        }
        self.write("results.json", json.dumps(contents, indent=1) + "\n")

    def _verdicts(self) -> list[str]:
        failed = [entry for entry in self.entries if entry["failure"]]
        failed.sort(key=lambda entry: "cut off" in entry["failure"])  # real faults come first
        lines = [f"FAILED {e['part']}/{e['name']}: {e['failure']}"[:FAILURE_WIDTH] for e in failed]
        if len(lines) > MOST_FAILURES_SHOWN:
            lines[MOST_FAILURES_SHOWN:] = [f"and {len(lines) - MOST_FAILURES_SHOWN} more: see results.json"]
        for part in dict.fromkeys(entry["part"] for entry in self.entries):
            failures = [entry["failure"] for entry in self.entries_of(part)]
            passed = failures.count(None)
            lines.append(f"{part}: {passed} passed, {len(failures) - passed} failed")
        return lines + [f"{part}: NOT RUN, since {reason}" for part, reason in self.without_tool.items()]

    def finish(self) -> int:
        """Prints the summary, writes the archive, and gives the exit status."""
        if not self.entries:
            self.judge("kit", self.options.command, "--only and --filter leave nothing to run")
        has_failed = any(entry["failure"] for entry in self.entries)
        archive = self.folder.with_suffix(".tar.gz")
        lines = [*self.summary, "", *self._verdicts(), *[REHEARSAL_NOTICE] * bundle.IS_REHEARSAL]
        lines.append(f"{'Something FAILED' if has_failed else 'All passed'}, in {self.elapsed:.0f} s.")
        self.write("summary.txt", "\n".join(lines) + "\n")
        self.say("\n".join(["", "==== Summary ====", *lines, f"The results are in {archive}"]))
        self._save(is_finished=True)

        draft = archive.with_suffix(".draft")
        with tarfile.open(draft, "w:gz", compresslevel=3) as packed:
            packed.add(self.folder, self.folder.name)
        draft.replace(archive)
        shutil.rmtree(self.folder)
        return int(has_failed)


def unused_folder(results: Path, command: str) -> Path:
    """results/time, or time-2 and so on if earlier runs left their results there."""
    folders = (results / (f"{command}-{n}" if n > 1 else command) for n in itertools.count(1))
    return next(f for f in folders if not f.exists() and not f.with_suffix(".tar.gz").exists())
