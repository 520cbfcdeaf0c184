"""Builds the modules of fbgemm_gpu from the table in _modules.py, ahead of any installed package."""

import importlib
import importlib.abc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from ._modules import ALIASES, HOMES

_PACKAGE = "fbgemm_gpu"


def _full_name(module: str) -> str:
    return f"{_PACKAGE}.{module}" if module else _PACKAGE


def _lacks(name: str) -> str:
    return f"kern.fbgemm stands in for fbgemm_gpu, and lacks {name}"


def _is_called_by_an_import() -> bool:
    """Tells an import from importlib.util.find_spec(). Should it fail, an import gets Python's error."""
    frame = sys._getframe(2).f_back  # above find_spec() and importlib's loop over the finders
    return frame is not None and frame.f_code.co_name == "_find_and_load_unlocked"


def _rename(cls: type, module: str) -> None:
    """Pickles name a class by its __module__, and must load under FBGEMM too."""
    # Python 3.13 drops the line number with the module's name, and TorchScript needs it to find the source.
    first_line = vars(cls).get("__firstlineno__")
    cls.__module__ = module
    if first_line is not None:
        cls.__firstlineno__ = first_line  # type: ignore[attr-defined]


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers for every module under fbgemm_gpu, so that no import can reach the real package."""

    def __init__(self) -> None:
        self._contents: dict[str, dict[str, object]] = {}
        values: dict[str, object] = {}
        for module, source_name, names in HOMES:
            source = importlib.import_module(f".{source_name}", __package__)
            own = {name: getattr(source, name) for name in names.split()}
            for value in own.values():
                if isinstance(value, type):
                    _rename(value, _full_name(module))
            values |= own
            self._add(module, own)
            # TorchScript reads a class's source from the file of the module that the class names.
            self._contents[_full_name(module)].setdefault("__file__", source.__file__)
        for module, names in ALIASES.items():
            self._add(module, {name: values[name] for name in names.split()})
        self._add("split_table_batched_embeddings_ops_training", {"OptimType": values["EmbOptimType"]})
        self._add("split_table_batched_embeddings_ops", {"OptimType": values["EmbOptimType"]})

    def _add(self, module: str, contents: dict[str, object]) -> None:
        self._contents.setdefault(_full_name(module), {}).update(contents)
        if module:
            self._add(module.rpartition(".")[0], {})

    def activate(self) -> None:
        """Loads every module now, since much of PyTorch looks a class's module up in sys.modules."""
        sys.meta_path.insert(0, self)
        for name in self._contents:
            importlib.import_module(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._contents:
            return ModuleSpec(name, self, origin="kern.fbgemm", is_package=True)
        # Every module has an empty __path__, so no other finder can answer. A probe expects None for that.
        if name.startswith(f"{_PACKAGE}.") and _is_called_by_an_import():
            raise ModuleNotFoundError(_lacks(name))
        return None

    def exec_module(self, module: ModuleType) -> None:
        def refuse(name: str) -> NoReturn:
            raise AttributeError(_lacks(f"{module.__name__}.{name}"))

        vars(module).update(self._contents[module.__name__], __getattr__=refuse)
