"""The DLRM example, on generated logs, and on MovieLens if KERN_MOVIELENS names that log."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from distributed_ranks import ranks  # noqa: F401
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.append(str(EXAMPLES))

import dlrm  # noqa: E402
from click_log import BadLogError, read_log  # noqa: E402

FIXTURES = Path(__file__).with_name("fixtures")
MOVIELENS = os.environ.get("KERN_MOVIELENS", "")

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is (disabled|unavailable)")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Users, items and bags of tags, each with an appeal that can be learned."""
    rng = np.random.default_rng(1)
    appeal = rng.normal(size=100)
    lines = ["label\tI1\tC1\tC2\tC3"]
    for _ in range(2000):
        price, user, item = rng.exponential(), rng.integers(60), rng.integers(60, 90)
        tags = rng.integers(90, 100, rng.integers(4))
        label = rng.logistic() < 2 * (appeal[user] + appeal[item]) + appeal[tags].sum() + 1 - price
        lines.append(f"{int(label)}\t{price:.2f}\t{user}\t{item}\t{'|'.join(map(str, tags))}")
    path = tmp_path_factory.mktemp("log") / "clicks.tsv"
    path.write_text("\n".join(lines))
    return path


def train(*arguments):
    """Gives what the example prints, or its last words."""
    options = dlrm.parse_options(["--batch", "100", *map(str, arguments)])
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            dlrm.train(read_log(options.log), options, torch.device("cpu"))
        except SystemExit as stop:
            return stop.code
    return printed.getvalue()


def saved_tensors(folder):
    dcp_to_torch_save(folder, folder / "whole.pt")
    return torch.load(folder / "whole.pt")["model"]


def assert_same_model(folder, other):
    torch.testing.assert_close(saved_tensors(folder), saved_tensors(other), rtol=0, atol=1e-5)


@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_twenty_steps_match_one_process(ranks, log, tmp_path, pooling):
    def run(size, name, steps):
        options = "--pooling", pooling, "--steps", steps, "--checkpoints", tmp_path / name
        return ranks.run(size, train, log, *options)[0]

    for size in 1, 2, 3:
        run(size, str(size), 20)
    assert_same_model(tmp_path / "2/step-20", tmp_path / "1/step-20")
    assert_same_model(tmp_path / "3/step-20", tmp_path / "1/step-20")

    run(2, "resumed", 7)
    assert "step-7\nstep 12 of 12" in run(3, "resumed", 12)
    (tmp_path / "resumed/step-19").mkdir()  # as a crash would leave it
    assert "step-12\nstep 18 of 20" in run(1, "resumed", 20)
    assert_same_model(tmp_path / "resumed/step-20", tmp_path / "1/step-20")


def test_bad_checkpoints_stop_every_rank(ranks, log, tmp_path):
    def expect(message, *options):
        for last_words in ranks.run(2, train, log, "--steps", 1, *options):
            assert re.match(f"dlrm: {message}", last_words)

    ranks.run(2, train, log, "--steps", 1, "--checkpoints", tmp_path)
    expect(".*step-1 was trained with --dim 16 .* not with --dim 8", "--checkpoints", tmp_path, "--dim", 8)
    (tmp_path / "step-1/__1_0.distcp").write_bytes(b"")
    expect("cannot read .*step-1", "--checkpoints", tmp_path)
    expect("cannot write .*clicks.tsv", "--checkpoints", log)


@pytest.mark.parametrize(
    ("old", "new"), [("\t61\t", "\tnew\t"), ("\n1\t0.1", "\n0\t0.1"), ("\t0.1", "\t0.2"), ("I1", "I2")]
)
def test_another_log_of_the_same_shape_is_refused(ranks, log, tmp_path, old, new):
    options = "--checkpoints", tmp_path, "--steps"
    ranks.run(2, train, log, *options, 1)
    (tmp_path / "other").write_text(log.read_text().replace(old, new))
    for last_words in ranks.run(2, train, tmp_path / "other", *options, 2):
        assert re.match("dlrm: .*step-1 was trained on another log", last_words)
    (tmp_path / "same").write_text(log.read_text().replace("\t", ";").replace(".", ","))
    assert "Resumed" in ranks.run(2, train, tmp_path / "same", *options, 2)[0]


def test_a_checkpoint_of_version_1_resumes(ranks, tmp_path):
    """Release 1.0 saved it after one step on two ranks, with no digest of the log."""
    shutil.copytree(FIXTURES / "dlrm-v1", tmp_path / "old/step-1")
    options = FIXTURES / "dlrm-clicks.tsv", "--dim", 2, "--batch", 4, "--steps", 2, "--checkpoints"
    assert "Resumed" in ranks.run(2, train, *options, tmp_path / "old")[0]
    ranks.run(2, train, *options, tmp_path / "new")
    assert_same_model(tmp_path / "old/step-2", tmp_path / "new/step-2")


def test_one_label_gives_no_auc(ranks, tmp_path):
    (tmp_path / "log").write_text("label,C1\n" + "0,a\n" * 10 + "1,b\n" * 10)
    assert "AUC undefined on the 2 held-out rows" in ranks.run(2, train, tmp_path / "log")[0]


def test_it_learns_under_torchrun(log):
    address = "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address
    done = subprocess.run(
        [*torchrun, EXAMPLES / "dlrm.py", log, "--batch", "50"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"AUC (\S+) on the 200 held-out rows", done.stdout)[1]) > 0.85


@pytest.mark.skipif(not os.path.isfile(MOVIELENS), reason="KERN_MOVIELENS names no log of MovieLens 100K")
def test_it_learns_movielens(ranks):
    printed = ranks.run(2, train, MOVIELENS, "--batch", 250)[0]
    assert float(re.search(r"AUC (\S+) on the 10000 held-out rows", printed)[1]) >= 0.78


# ---- Logs ----


def read(tmp_path, text):
    (tmp_path / "log").write_bytes(text.encode())
    log = read_log(tmp_path / "log")
    return [x.tolist() for x in (log.labels, *log.inputs(range(len(log.labels))))]


@pytest.mark.parametrize(
    "text",
    [
        "label\tI1\tC1\tC2\n1\t-3\tb|a\tx\n0\t\t\tx\n1\t0\ta|new\t\n",
        '\ufeffc2,Label,C1,i1,\r\n\r\n"x", 1 ," b | a ",-3e0,\r\n,,,,\rx,0,,,\r,1.0,a||new,0,',
        "label;I1;C1;C2\n1;-3.0;b|a;x,y\n;;;\n0;;;x,y\n1;0;a|new;\n",
        '"label";I1;C1;C2\n1;-3,000;b|a;"x;y"\n0;;;"x;y"\n1;0,000;a|new;\n',
    ],
)
def test_spellings_of_one_log(tmp_path, text):
    labels, numbers, indices, offsets = read(tmp_path, text)
    assert labels == [1, 0, 1]
    assert numbers == [[pytest.approx(-np.log(4))], [0], [0]]
    assert (indices, offsets) == ([1, 0, 0, -1, 0, 0], [0, 2, 2, 4, 5, 6, 6])


@pytest.mark.parametrize(("separator", "token"), [("\t", "a,b;c"), (",", "a;b"), (";", "a,b")])
def test_criteos_columns_need_no_header(tmp_path, separator, token):
    _, numbers, indices, _ = read(tmp_path, (separator.join(["1"] * 14 + [token] * 26) + "\n") * 2)
    assert (len(numbers[0]), len(indices)) == (13, 2 * 26)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        ("label,C1\n1,a", "has one row"),
        ("1,2,a", "line 1: expected a header"),
        ("label,user", "line 1: 'user' cannot name a column"),
        ("label,C1,c1", "line 1: two columns are named C1"),
        ("label,I1", "line 1: there is no column of tokens"),
        ("label,C1\n\n1,a,b", "line 3: expected 2 fields, but found 3"),
        ("label,C1,\n1,a,b", "line 2: 'b' is past the last column"),
        ("label,C1\n,a", "line 2: the label must be 0 or 1, not ''"),
        ("label,I1,C1\n1,n/a,a", "line 2: I1 must be empty or a finite number such as -1.5, not 'n/a'"),
        ("label,I1,C1\n1,1e39,a", "line 2: I1 must be empty or a finite number"),
        ("label;I1;C1\n1;2,5;a\n0;1.234;a", "line 3: '1.234' has another decimal mark than line 2"),
        ("label;I1;C1\n1;7;a\n0;1,234;a\n0;12,345;a", "line 3: its comma may mark decimals or thousands"),
        ("label;I1;C1\n1;1.234,5;a", "line 2: I1 must be empty or a finite number"),
        ('label,C1\n1,"a\n', "line 2: a quote is not closed"),
        ("l\0a\0", "line 1: it holds a NUL byte"),
    ],
)
def test_a_bad_log_is_explained(tmp_path, text, message):
    with pytest.raises(BadLogError, match=message):
        read(tmp_path, text)


def test_a_missing_log(tmp_path):
    with pytest.raises(BadLogError, match=r"cannot read .*: No such file"):
        read_log(tmp_path / "missing")
