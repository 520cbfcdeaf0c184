"""Checks the headers against the released ABI in packaging/kern.abi, or records them there.

libabigail reads a library of empty functions that is made from the headers. tests/installed/run checks that
libkern.so exports just those functions. Only a new major version, with a new soname, may break the record.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

RECORDED = Path("packaging/kern.abi")
# Options that keep the paths and the architecture of this host out of the record.
HOST_INDEPENDENT = [
    "--no-architecture",
    "--no-corpus-path",
    "--no-comp-dir-path",
    "--no-show-locs",
    "--no-elf-needed",
]


def describe(headers: Path, work: Path) -> str:
    """Returns the ABI of the headers, as libabigail's XML."""
    shutil.copytree(headers, work / "kern")
    text = "".join(header.read_text() for header in sorted(headers.glob("*.h")))
    bodies = [
        f"{head} {{ __builtin_trap(); }}" for head in re.findall(r"^KERN_API [^;]*", text, re.MULTILINE)
    ]
    (work / "abi.c").write_text("\n".join(['#include "kern/kern.h"', *bodies]))
    (major,) = re.findall(r"#define KERN_VERSION_MAJOR (\d+)", text)
    gcc = ["gcc", "-g", "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,libkern.so.{major}"]
    subprocess.run([*gcc, "abi.c", "-o", "abi.so"], cwd=work, check=True)
    abidw = ["abidw", *HOST_INDEPENDENT, "--no-parameter-names", "--type-id-style", "hash", "abi.so"]
    return subprocess.check_output(abidw, cwd=work, text=True)


def major_version(description: str) -> int:
    return int(ElementTree.fromstring(description).attrib["soname"].rpartition(".")[2])


def same_named_types(old: Element, new: Element, tag: str) -> list[tuple[Element, Element]]:
    """Pairs each old type of the kind `tag` with the new type of the same name."""
    by_name = {type_.get("name"): type_ for type_ in new.iter(tag)}
    return [(type_, by_name[type_.get("name")]) for type_ in old.iter(tag) if type_.get("name") in by_name]


class Field(NamedTuple):
    element: Element
    name: str
    offset_bits: int


def fields_of(struct: Element) -> list[Field]:
    return [
        Field(member, name=member[0].attrib["name"], offset_bits=int(member.attrib["layout-offset-in-bits"]))
        for member in struct.findall("data-member")
    ]


def hide_compatible_growth(old: Element, new: Element) -> None:
    """Drops new enumerators, and the fields that a sized struct gained at its end or in place of `reserved`.

    abidiff's own suppression of such fields would hide every other change to the struct too.
    """
    for before, after in same_named_types(old, new, "enum-decl"):
        known = {enumerator.get("name") for enumerator in before}
        after[:] = [enumerator for enumerator in after if enumerator.get("name") in known]
    for before, after in same_named_types(old, new, "class-decl"):
        fields = fields_of(before)
        if not fields or fields[0].name != "size":
            continue
        size = int(before.attrib["size-in-bits"])
        reserved = {field.offset_bits for field in fields if field.name == "reserved"}
        for struct in (before, after):
            struct[:] = [
                field.element
                for field in fields_of(struct)
                if field.offset_bits < size and field.offset_bits not in reserved
            ]
        after.set("size-in-bits", str(min(size, int(after.attrib["size-in-bits"]))))


def is_compatible(description: str, work: Path) -> bool:
    old, new = ElementTree.fromstring(RECORDED.read_text()), ElementTree.fromstring(description)
    hide_compatible_growth(old, new)
    for name, root in (("released", old), ("now", new)):
        (work / name).write_bytes(ElementTree.tostring(root))
    # Changes that libabigail calls harmless, such as renaming a field, still break programs' source.
    abidiff = ["abidiff", "--no-default-suppression", "--no-added-syms", "--harmless", "released", "now"]
    return subprocess.run(abidiff, cwd=work).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "record"])
    parser.add_argument("headers", type=Path, nargs="?", default=Path("include/kern"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        description = describe(args.headers, Path(work))
        is_new_major = not RECORDED.exists() or major_version(description) > major_version(
            RECORDED.read_text()
        )
        if is_new_major and args.action == "check":
            sys.exit("This major version has no recorded ABI: run `python3 scripts/abi.py record`.")
        if not is_new_major and not is_compatible(description, Path(work)):
            sys.exit("This would break programs that were written against the last release.")
    if args.action == "record":
        RECORDED.write_text(description)


if __name__ == "__main__":
    main()
