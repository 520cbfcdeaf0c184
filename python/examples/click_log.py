"""Reads a click log into tensors. docs/examples.md describes its text."""

import csv
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

CRITEO_COLUMNS = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)
LARGEST = torch.finfo(torch.float32).max


class BadLogError(Exception):
    """Its message says what is wrong, and where."""


@dataclass
class Tokens:
    """A column of bags. Sample s names the table's rows indices[offsets[s] : offsets[s + 1]]."""

    known: list[str]  # token i has row i
    indices: Tensor
    offsets: Tensor

    @property
    def rows(self) -> int:
        return len(self.known)


@dataclass
class ClickLog:
    labels: Tensor
    numbers: Tensor
    columns: list[Tokens]
    split: int  # samples before it are for training, and the rest are held out
    digest: str  # of the columns' names and the training samples, however the text spells them

    def inputs(self, samples: range) -> tuple[Tensor, Tensor, Tensor]:
        """Their numbers, and the indices and offsets of their bags, feature by feature."""
        bounds = [column.offsets[samples.start : samples.stop + 1] for column in self.columns]
        indices = [column.indices[at[0] : at[-1]] for column, at in zip(self.columns, bounds, strict=True)]
        lengths = torch.cat([torch.zeros(1, dtype=torch.int64), *(at.diff() for at in bounds)])
        return self.numbers[samples.start : samples.stop], torch.cat(indices), lengths.cumsum(0)


@dataclass
class Parser:
    """Takes a log line by line, and raises ValueError for a bad one."""

    line: int = 0
    separator: str = ""
    decimal_mark: str = ""
    mark_line: int = 0  # the first that has it
    is_mark_certain: bool = False  # it is not, while every comma could set off thousands
    padded: bool = False  # the first line ends with a spare separator, so all must
    names: list[str] = field(default_factory=list)
    numbers: dict[str, list[float]] = field(default_factory=dict)  # the labels too
    bags: dict[str, list[list[str]]] = field(default_factory=dict)

    def add_line(self, line: str) -> None:
        self.line += 1
        if "\0" in line:
            raise ValueError("it holds a NUL byte; a log is plain text in UTF-8, not UTF-16 or compressed")
        if not line.strip(" ,;\t\n"):
            return
        # A log starts with a label or a column's name, and neither holds a separator.
        self.separator = self.separator or next((c for c in line if c in "\t,;"), ",")
        fields = self.split(line)
        if self.names or not self.add_columns(fields):
            self.add_row(fields)

    def split(self, line: str) -> list[str]:
        if '"' not in line:
            return [text.strip() for text in line.split(self.separator)]
        reader = csv.reader([line, ""], delimiter=self.separator, skipinitialspace=True)
        fields = next(reader)
        if reader.line_num > 1:
            raise ValueError("a quote is not closed")
        return [text.strip() for text in fields]

    def add_columns(self, fields: list[str]) -> bool:
        """Takes the columns from the first line, and returns whether that is a header."""
        is_header = any(text.lower() == "label" for text in fields)
        self.padded = not fields[-1] and (is_header or len(fields) > len(CRITEO_COLUMNS))
        fields = fields[:-1] if self.padded else fields
        if not is_header and len(fields) != len(CRITEO_COLUMNS):
            raise ValueError(
                "expected a header such as 'label,I1,C1,C2', or Criteo's 40 fields, "
                "with tabs, commas or semicolons between"
            )
        for text in fields if is_header else CRITEO_COLUMNS:
            name = "label" if text.lower() == "label" else text.upper()
            if not re.fullmatch("label|[IC][0-9]+", name):
                raise ValueError(
                    f"{text!r:.40} cannot name a column: "
                    "use label, I1, I2... for numbers, and C1, C2... for tokens"
                )
            if name in self.names:
                raise ValueError(f"two columns are named {name}")
            self.names.append(name)
            (self.bags if name[0] == "C" else self.numbers)[name] = []
        if not self.bags:
            raise ValueError("there is no column of tokens, such as C1")
        return is_header

    def add_row(self, fields: list[str]) -> None:
        if len(fields) != len(self.names) + self.padded:
            raise ValueError(f"expected {len(self.names) + self.padded} fields, but found {len(fields)}")
        if self.padded and fields[-1]:
            raise ValueError(f"{fields[-1]!r:.40} is past the last column")
        for name, text in zip(self.names, fields, strict=False):
            if name in self.bags:
                self.bags[name].append([token for part in text.split("|") if (token := part.strip())])
            else:
                self.numbers[name].append(parse_number(name, text))
                self.check_decimal_mark(text)

    def check_decimal_mark(self, number: str) -> None:
        mark = "." if "." in number else "," if "," in number else ""
        if not mark:
            return
        if not self.decimal_mark:
            self.decimal_mark, self.mark_line = mark, self.line
        if mark != self.decimal_mark:
            raise ValueError(
                f"{number!r:.40} has another decimal mark than line {self.mark_line}; "
                "use one mark, and none for thousands"
            )
        self.is_mark_certain = self.is_mark_certain or not MAYBE_THOUSANDS.fullmatch(number)


def parse_number(name: str, text: str) -> float:
    number = float(text.replace(",", ".")) if NUMBER.fullmatch(text) else None
    if name == "label" and number not in (0, 1):
        raise ValueError(f"the label must be 0 or 1, not {text!r:.40}")
    if text and (number is None or abs(number) > LARGEST):
        raise ValueError(f"{name} must be empty or a finite number such as -1.5, not {text!r:.40}")
    return number or 0.0


def lines_of(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from file
    except OSError as error:
        raise BadLogError(f"cannot read {path}: {error.strerror}") from None


def index_tokens(bags: list[list[str]], split: int) -> Tokens:
    """Each token of the training samples gets a row of its own. Others get -1, which names none."""
    known = sorted({token for bag in bags[:split] for token in bag})
    rows = {token: row for row, token in enumerate(known)}
    indices = torch.tensor([rows.get(token, -1) for bag in bags for token in bag], dtype=torch.int64)
    return Tokens(known, indices, torch.tensor([0, *map(len, bags)]).cumsum(0))


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: int(name[1:]))


def digest_of(names: list[str], numbers: Tensor, columns: list[Tokens], split: int) -> str:
    """`numbers` has a row for the labels, and one for each column of numbers."""
    digest = hashlib.sha256(ascii([names, *(column.known for column in columns)]).encode())
    digest.update(numbers[:, :split].contiguous().numpy().data)
    for column in columns:
        digest.update(column.offsets[: split + 1].numpy().data)
        digest.update(column.indices[: column.offsets[split]].numpy().data)
    return digest.hexdigest()


def read_log(path: Path) -> ClickLog:
    parser = Parser()
    for line in lines_of(path):
        try:
            parser.add_line(line)
        except (ValueError, csv.Error) as error:
            raise BadLogError(f"{path}, line {parser.line}: {error}") from None
    if parser.decimal_mark and not parser.is_mark_certain:
        raise BadLogError(
            f"{path}, line {parser.mark_line}: its comma may mark decimals or thousands, as may all the "
            "others; use a point for decimals, and nothing for thousands"
        )
    labels = parser.numbers.pop("label", [])
    if len(labels) < 2:
        raise BadLogError(f"{path} has {'one row, which leaves none to test on' if labels else 'no rows'}")

    # Counts span many orders of magnitude, so the model sees their logarithms. With none, it sees a 0.
    counts = torch.tensor(
        [parser.numbers[name] for name in in_order(parser.numbers)] or [[0.0] * len(labels)]
    )
    numbers = (counts.sign() * counts.abs().log1p()).T.contiguous()
    split = len(labels) * 9 // 10
    columns = [index_tokens(parser.bags[name], split) for name in in_order(parser.bags)]
    names = in_order(parser.numbers) + in_order(parser.bags)
    digest = digest_of(names, torch.cat([torch.tensor([labels]), counts]), columns, split)
    return ClickLog(torch.tensor(labels), numbers, columns, split, digest)
