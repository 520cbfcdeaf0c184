"""Runs Python programs in processes of their own."""

import os
import subprocess
import sys

# The arguments of python that start two ranks, which meet on a free port of the loopback interface.
TORCHRUN = (
    *("-m", "torch.distributed.run", "--nproc-per-node", "2"),
    *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"),
)


def python(*arguments, cwd=None, check=True, **variables):
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | variables
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0 or not check, done.stderr
    return done
