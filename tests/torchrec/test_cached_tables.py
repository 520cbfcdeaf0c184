"""TorchRec on cached tables, in the emulator."""

import os
from pathlib import Path

import pytest
from programs import python

EMULATED = os.environ.get("KERN_EMULATED_PACKAGE")


@pytest.mark.skipif(not EMULATED, reason="needs a build with CUDA")
def test_torchrec_needs_no_flush(tmp_path):
    path = os.pathsep.join([EMULATED, os.environ["PYTHONPATH"]])
    python("-m", "kern.fbgemm", Path(__file__).with_name("cached_tables.py"), tmp_path, PYTHONPATH=path)
