"""Reads the kernels of AMD's code objects, from the objects or archives that hipcc made."""

import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


@dataclass
class Instruction:
    opcode: str  # without the suffix for its encoding
    operands: list[str]

    def writes(self) -> set[int]:
        """The vector registers that it sets."""
        has_result = self.operands and not re.search(r"_store|^ds_write", self.opcode)
        return vector_registers(self.operands[:1]) if has_result else set()

    def reads(self) -> set[int]:
        accumulates = re.search(r"_f?mac_", self.opcode)
        return vector_registers(self.operands[1:] if self.writes() and not accumulates else self.operands)

    def __str__(self) -> str:
        return f"{self.opcode} {', '.join(self.operands)}"


@dataclass
class Kernel:
    name: str  # demangled
    target: str  # such as gfx90a
    code: list[Instruction]
    scratch_bytes: int  # for each thread
    float_mode: int  # the rounding and the handling of subnormals with which it starts

    def sources(self, at: int) -> list[Instruction]:
        """The last instructions before `at` to set the registers that it reads. Branches are not followed."""
        wanted, found = self.code[at].reads(), []
        for earlier in range(at - 1, -1, -1):
            if wanted & self.code[earlier].writes():
                wanted -= self.code[earlier].writes()
                found.append(self.code[earlier])
            if not wanted:
                break
        return found

    def users(self, at: int) -> Iterator[int]:
        """The places of the instructions after `at` that read its result. Branches are not followed."""
        live = self.code[at].writes()
        for later in range(at + 1, len(self.code)):
            if live & self.code[later].reads():
                yield later
            live -= self.code[later].writes()
            if not live:
                return


def vector_registers(operands: list[str]) -> set[int]:
    found: set[int] = set()
    for single, first, last in re.findall(r"\bv(?:(\d+)|\[(\d+):(\d+)\])", " ".join(operands)):
        found.update(range(int(single or first), int(single or last) + 1))
    return found


def output_of(*command: str, given: str = "") -> str:
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def code_objects(path: Path) -> Iterator[tuple[str, bytes]]:
    """The target and the ELF file of each code object. Clang's bundle is a count and a table of contents."""
    data = path.read_bytes()
    for bundle in re.finditer(BUNDLE_MAGIC, data):
        (count,) = struct.unpack_from("<Q", data, bundle.end())
        at = bundle.end() + 8
        for _ in range(count):
            offset, size, name_length = struct.unpack_from("<3Q", data, at)
            at += 24 + name_length
            if target := re.search(r"gfx\w+", data[at - name_length : at].decode()):
                yield target[0], data[bundle.start() + offset :][:size]


def read_code(objdump: str, file: str) -> dict[str, list[Instruction]]:
    functions = {}
    parts = re.split(r"^[0-9a-f]+ <(.+)>:$", output_of(objdump, "-d", file), flags=re.MULTILINE)
    for symbol, text in zip(parts[1::2], parts[2::2], strict=True):
        lines = re.findall(r"^\t(\w+?)(?:_e32|_e64|_sdwa|_dpp)?\b *(.*?) *//", text, flags=re.MULTILINE)
        functions[symbol] = [Instruction(opcode, rest.split(", ") if rest else []) for opcode, rest in lines]
    return functions


def read_descriptors(objdump: str, file: str) -> dict[str, bytes]:
    """The 64 bytes from which the card starts each kernel."""
    memory = {}
    for line in output_of(objdump, "-s", "-j", ".rodata", file).splitlines():
        if row := re.match(r" ([0-9a-f]+) (.{35})", line):
            memory[int(row[1], 16)] = bytes.fromhex(row[2])
    symbols = re.findall(r"^([0-9a-f]+) .* (\S+)\.kd$", output_of(objdump, "-t", file), flags=re.MULTILINE)
    return {name: b"".join(memory[int(at, 16) + row] for row in range(0, 64, 16)) for at, name in symbols}


def read_kernels(objdump: str, path: Path) -> list[Kernel]:
    kernels = []
    for target, elf in code_objects(path):
        if b".kd\0" not in elf:
            continue
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(elf)
            code, descriptors = read_code(objdump, file.name), read_descriptors(objdump, file.name)
        names = output_of("c++filt", given="\n".join(descriptors)).splitlines()
        for name, (symbol, descriptor) in zip(names, descriptors.items(), strict=True):
            (scratch_bytes,) = struct.unpack_from("<I", descriptor, 4)  # PRIVATE_SEGMENT_FIXED_SIZE
            (resources,) = struct.unpack_from("<I", descriptor, 48)  # COMPUTE_PGM_RSRC1
            kernels.append(Kernel(name, target, code[symbol], scratch_bytes, resources >> 12 & 0xFF))
    return kernels
