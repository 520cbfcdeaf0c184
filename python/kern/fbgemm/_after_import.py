"""Runs functions on a module as soon as the program has imported it."""

import copy
import importlib.abc
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class AfterImport(importlib.abc.MetaPathFinder):
    """A finder for sys.meta_path. `actions` maps the full name of a submodule to its functions."""

    def __init__(self, actions: Mapping[str, Sequence[Callable[[Any], None]]]) -> None:
        self._actions = actions

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path, target) if name in self._actions else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            for action in self._actions[name]:
                action(module)

        spec.loader = copy.copy(spec.loader)  # the modules of a zip file share one
        spec.loader.exec_module = execute_and_act
        return spec  # type: ignore[no-any-return]
