"""The example, on a generated log and on MovieLens if KERN_MOVIELENS names that log; and the guide's code."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from programs import TORCHRUN, python

ROOT = Path(__file__).parents[2]
MOVIELENS = os.environ.get("KERN_MOVIELENS", "")


def train(log, *options):
    return python(*TORCHRUN, ROOT / "python/examples/torchrec_dlrm.py", log, *options).stdout


def auc(printed):
    return float(re.search(r"AUC (\S+) on the", printed)[1])


def test_it_learns_a_generated_log(tmp_path):
    """Only the tables can tell users and films apart. Some held-out rows have tags that are new."""
    rng = np.random.default_rng(1)
    appeal, lines = rng.normal(size=1000), ["label\tI1\tC1\tC2\tC3"]
    for row in range(4001):
        user, film = rng.integers(60), rng.integers(60, 90)
        tags = rng.integers(90, 1000 if row < 3600 else 1100, rng.integers(4))
        label = rng.logistic() < 2 * (appeal[user] + appeal[film])
        lines.append(f"{int(label)}\t{rng.exponential():.2f}\t{user}\t{film}\t{'|'.join(map(str, tags))}")
    (tmp_path / "log").write_text("\n".join(lines))
    printed = train(tmp_path / "log", "--batch", "50")
    assert "table_wise" in printed
    assert auc(printed) > 0.8


@pytest.mark.skipif(not os.path.isfile(MOVIELENS), reason="KERN_MOVIELENS names no log of MovieLens 100K")
def test_it_learns_movielens():
    assert auc(train(MOVIELENS)) >= 0.78


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_readmes_example_runs(tmp_path):
    (example,) = (block for block in blocks_of("README.md") if "import torchrec" in block)
    (tmp_path / "readme.py").write_text(example)
    python(*TORCHRUN, tmp_path / "readme.py")


def test_the_guides_examples_run(tmp_path):
    blocks = blocks_of("docs/torchrec.md")
    assert blocks
    (tmp_path / "guide.py").write_text("\n".join(blocks))
    python(*TORCHRUN, "guide.py", cwd=tmp_path)
