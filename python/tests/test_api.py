"""The public names and signatures are permanent, and fixtures/api.txt is their record. After an addition:

KERN_RECORD_API=1 make test-python PYTEST_ARGS=python/tests/test_api.py
"""

import ast
import dataclasses
import difflib
import inspect
import os
import textwrap
import typing
from pathlib import Path

import pytest
import torch

import kern
import kern.fbgemm
import kern.fbgemm._inference  # defines an operator that saved graphs name
import kern.fbgemm._training  # defines two more, which other tests would bring in
import kern.torch
import kern.torch.distributed

RECORD = Path(__file__).parent / "fixtures" / "api.txt"
MODULES = kern, kern.fbgemm, kern.torch, kern.torch.functional, kern.torch.distributed
PUBLIC_DUNDERS = "__init__", "__call__", "__enter__", "__exit__"


class Source(str):
    """An annotation, which shows without quotes."""

    __repr__ = str.__str__


def signature(function):
    def plain(annotation):
        return Source(annotation) if isinstance(annotation, str) else annotation

    found = inspect.signature(function)
    parameters = [each.replace(annotation=plain(each.annotation)) for each in found.parameters.values()]
    return found.replace(parameters=parameters, return_annotation=plain(found.return_annotation))


def attributes_set_by(method):
    if not inspect.isfunction(method) or not os.path.isfile(inspect.unwrap(method).__code__.co_filename):
        return []
    return [
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method))))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and getattr(node.value, "id", None) == "self"
    ]


def is_ours(cls):
    return cls.__module__.split(".")[0] == "kern"


def describe_class(path, cls):
    """With what it inherits from kern's private classes, which may be rearranged freely."""
    public_bases = [
        f"{base.__module__.split('.')[0] if not is_ours(base) else base.__module__}.{base.__name__}"
        for base in cls.__mro__[1:-1]
        if not (is_ours(base) and "._" in base.__module__)
    ]
    yield f"class {path}({', '.join(public_bases)})"
    names = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    for base in filter(is_ours, cls.__mro__):
        names.update(vars(base), inspect.get_annotations(base), *map(attributes_set_by, vars(base).values()))
    for name in sorted(name for name in names if name[0] != "_" or name in PUBLIC_DUNDERS):
        member = getattr(cls, name, None)
        if isinstance(member, property):
            yield f"{path}.{name}" + ("" if member.fset else " (read-only)")
        else:
            yield f"{path}.{name}{signature(member) if inspect.isroutine(member) else ''}"


def describe_package():
    for module in MODULES:
        for name in sorted(module.__all__):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(value):
                yield from describe_class(path, value)
            else:
                yield f"{path}{signature(value) if callable(value) else ''}"
    for name, alias in sorted(vars(kern._types).items()):
        if typing.get_origin(alias) is typing.Literal:
            yield f"choices of {name}: {', '.join(typing.get_args(alias))}"
    # An exported graph stores these.
    yield from sorted(str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("kern::"))


def test_the_api_is_as_recorded():
    found = list(describe_package())
    if os.environ.get("KERN_RECORD_API"):
        RECORD.write_text("".join(f"{line}\n" for line in found))
        pytest.skip(f"wrote {RECORD.name}")
    recorded = RECORD.read_text().splitlines()
    changes = list(difflib.unified_diff(recorded, found, "recorded", "now", lineterm="", n=0))
    if changes:
        pytest.fail("\n".join([*changes, __doc__]), pytrace=False)


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_no_other_name_looks_public(module):
    names = {name for name, value in vars(module).items() if name[0] != "_" and value not in MODULES}
    assert names <= set(module.__all__)
