"""Every function of the C API has a public counterpart in Python.

A C function counts as bound if a name in `kern.__all__` leads, through the package's Python code and the
extension's C code, to a use of it. Both are read as source, so comments and dead code do not count.
"""

import ast
import re
from pathlib import Path

import pytest

import kern

ROOT = Path(__file__).parents[2]

# Functions that Python has no need to call: for each, the bound function that does its job, and the reason.
COVERED_BY = {
    "kern_embedding_bag": ("kern_embedding_forward", "it is short for a forward on one table"),
    "kern_interact": ("kern_interact_ordered", "it is the lower order"),
    "kern_interact_backward": ("kern_interact_ordered_backward", "it is the lower order"),
    "kern_observe": ("kern_observe_channels", "it is the case of one channel"),
    "kern_observer_qparams": ("kern_observer_qparams_channels", "it is the case of one channel"),
    "kern_quantize_dynamic": ("kern_quantize_dynamic_channels", "it is the case of one channel"),
    "kern_log_describe": ("kern_report_write", "the JSON report has the log's counts"),
    "kern_report_describe": ("kern_report_write", "the JSON report has every field"),
    "kern_report_describe_finding": ("kern_report_write", "Profile.findings reads them from the JSON report"),
}

# Definitions in python/kern that are public only through kern.torch.
FACES_IN_TORCH = {
    "Cache": "kern.torch.EmbeddingBags(cache=...) orders a cache's streams and tickets, which needs PyTorch",
}


def without_comments(c_source):
    return re.sub(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"', " ", c_source, flags=re.DOTALL)


def c_api(headers):
    return {
        name
        for text in headers
        for name in re.findall(r"\bKERN_API\s[^;(#]*?\b(kern_\w+)\s*\(", without_comments(text))
    }


def c_definitions(source):
    """Each function, macro and constant of a clang-formatted file, with the words that it uses."""
    for chunk in re.split(r"\n(?=[A-Za-z_#])", without_comments(source)):
        name = re.match(r"#define (\w+)|[^(={;]*?\b(\w+)\s*(?:\[\w*\])?\s*[(=]", chunk)
        if name and re.search("[#={]", chunk):  # a prototype has none of these
            yield name[1] or name[2], set(re.findall(r"\w+", chunk[name.end() :]))


def python_definitions(source):
    """Each top-level name of a module, with the names that it uses. A binding is "_native.NAME"."""
    for statement in ast.parse(source).body:
        uses = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        uses |= {ast.unparse(node) for node in ast.walk(statement) if isinstance(node, ast.Attribute)}
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            yield statement.name, uses
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            yield ast.unparse(getattr(statement, "target", None) or statement.targets[0]), uses


def reached(files, roots):
    """All the words that `roots`, pairs of a file's number and a word, lead to.

    A word means the definition in its own file if there is one, and otherwise those in every other file.
    """
    seen, waiting = set(), list(roots)
    while waiting:
        if (place := waiting.pop()) not in seen:
            seen.add(place)
            home, word = place
            owners = [home] if home is not None and word in files[home] else range(len(files))
            waiting += [(owner, used) for owner in owners for used in files[owner].get(word, ())]
    return {word for _, word in seen}


def bound_functions(c_sources, python_sources, public_names):
    modules = [dict(python_definitions(source)) for source in python_sources]
    used = reached(modules, [(None, name) for name in public_names])
    bindings = [
        (number, name)
        for number, source in enumerate(c_sources)
        for name in re.findall(r"\bBINDING\((\w+),", without_comments(source))
        if f"_native.{name}" in used
    ]
    return reached([dict(c_definitions(source)) for source in c_sources], bindings)


def read(*patterns):
    return [path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


@pytest.fixture(scope="module")
def api():
    return c_api(read("include/kern/*.h"))


@pytest.fixture(scope="module")
def bound():
    return bound_functions(
        read("python/native/**/*.[ch]"), read("python/kern/*.py"), [*kern.__all__, *FACES_IN_TORCH]
    )


def test_every_c_function_is_bound(api, bound):
    unbound = sorted(api - bound - COVERED_BY.keys())
    assert not unbound, f"bind these, or give COVERED_BY the reason that Python does not need them: {unbound}"


def test_every_excuse_is_needed_and_holds(api, bound):
    for excused, (general, _) in COVERED_BY.items():
        assert excused in api - bound and general in api & bound, excused


def test_the_headers_are_read_whole(api):
    marks = sum(len(re.findall(r"^KERN_API ", text, re.MULTILINE)) for text in read("include/kern/*.h"))
    assert len(api) == marks > 90


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("kern_new(c->ctx)", "0 /* kern_new(c->ctx) */"),  # only a comment names it
        ("return helper(c);", "return 0;"),  # only dead C code calls it
        ("BINDING(made, 1), ", ""),  # the extension does not export the binding
        ("_native.made(x)", "x"),  # Python does not call the binding
        ("return _private(x)", "return x"),  # only a private function does
    ],
)
def test_a_broken_link_is_noticed(old, new):
    c = (
        "static int helper(call *c)\n{\n    return kern_new(c->ctx);\n}\n"
        "static int made(call *c)\n{\n    return helper(c);\n}\n"
        "const binding list[] = {BINDING(made, 1), {0}};\n"
    )
    python = "def _private(x):\n    return _native.made(x)\ndef public(x):\n    return _private(x)\n"
    assert "kern_new" in bound_functions([c], [python], ["public"])
    assert "kern_new" not in bound_functions([c.replace(old, new)], [python.replace(old, new)], ["public"])
