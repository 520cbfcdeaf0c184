"""A calibrated model that kern has stored must load in every later version, without torchao.

Never write a fixture again: add one.
"""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from kern.torch import CalibratedModel, convert

# It holds a "float" model, the "served" one that convert() made of it, that one's "state", an input "x" and
# its result "y". The model has each of the operators on codes, and an activation that stays in float.
FIXTURE = Path(__file__).parent / "fixtures" / "calibrated-v1.pt"


def test_version_1():
    stored = torch.load(FIXTURE, weights_only=False)
    served, x = stored["served"], stored["x"]
    assert torch.equal(served(x), stored["y"])
    assert_close(served(x[:1]), stored["float"](x[:1]), rtol=0, atol=0.01)
    served.load_state_dict(stored["state"])


def test_a_later_version_is_refused():
    stored = torch.load(FIXTURE, weights_only=False)
    with pytest.raises(RuntimeError, match="needs a later kern"):
        CalibratedModel.__new__(CalibratedModel).__setstate__(
            stored["served"].__getstate__() | {"version": 2}
        )
    stored["state"]._metadata[""]["version"] += 1
    with pytest.raises(RuntimeError, match="needs a later kern"):
        stored["served"].load_state_dict(stored["state"])


def test_calibrating_without_torchao_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchao", None)
    with pytest.raises(ImportError, match="pip install torchao"):
        convert(nn.Linear(2, 2), calibration=[torch.ones(1, 2)])
