"""Carries the switch into the workers that multiprocessing starts without forking this process."""

import multiprocessing.spawn
from collections.abc import Callable
from typing import Any


class _CallWhenUnpickled:
    def __init__(self, function: Callable[..., None], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Callable[..., None], tuple[object, ...]]:
        return self._call


def call_first_in_workers(function: Callable[[], None]) -> None:
    """Such a worker imports the main module again, but runs nothing under its main guard.

    It first unpickles its parent's settings, so an entry among those runs before that import.
    """
    settings_for = multiprocessing.spawn.get_preparation_data

    def settings_with_the_call(name: str) -> dict[str, Any]:
        settings = settings_for(name)
        find_kern = _CallWhenUnpickled(multiprocessing.spawn.prepare, {"sys_path": settings["sys_path"]})
        return settings | {"kern.fbgemm": [find_kern, _CallWhenUnpickled(function)]}

    multiprocessing.spawn.get_preparation_data = settings_with_the_call
