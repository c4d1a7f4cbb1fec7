"""`check --cluster` under the real torchrun, whose own store holds MASTER_PORT. The NICs are mocks."""

import os
import socket
import subprocess

from frameworks import OFFLINE, PYTHON
from ranks import COMMAND, TOP


def test_torchrun_needs_no_flag():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this with `make test-torchrun`."
    mocks = f"LD_LIBRARY_PATH={TOP}/target/mocks/verbs:{TOP}/target/mocks/cuda"
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=3", "--master-addr=127.0.0.1", "--no-python"]
    check = ["env", mocks, "MOCK_GPUS=1", COMMAND, "check", "--cluster"]
    done = subprocess.run(
        [*torchrun, *check], env={**os.environ, **OFFLINE}, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and done.stdout.startswith("Verdict: pass. 3 of 3 nodes and 3 of 3 routes"), done
