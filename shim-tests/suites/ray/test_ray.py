"""The Ray recipes of docs/fleet.md, with real Ray on the mock CUDA and verbs.

Ray probes cloud metadata addresses as it starts, so `make test-ray` runs this in a private network namespace.
"""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from frameworks import OFFLINE, PROGRAMS, PYTHON
from ranks import COMMAND, TOP, with_shim

ADDRESS = "127.0.0.1:6379"
SERVED = {"has_shim": True, "result": "DATA_OK"}
UNSERVED = {"has_shim": False, "result": "REG_FAILED"}
VARIABLES = {
    **os.environ,
    **OFFLINE,
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "PYTHONPATH": str(PROGRAMS),
    "LD_LIBRARY_PATH": f"{TOP}/target/mocks/verbs:{TOP}/target/mocks/cuda",
}


@contextlib.contextmanager
def ray_cluster(shim):
    assert [name for _, name in socket.if_nameindex() if is_up(name)] == ["lo"], "Run this with `make test-ray`."
    with tempfile.TemporaryDirectory() as folder:
        start = [*shim, PYTHON, "-m", "ray.scripts.scripts", "start", "--head", "--block", "--num-cpus=1"]
        options = ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"]
        options += [f"--temp-dir={folder}", "--object-store-memory=100000000"]
        head = subprocess.Popen([*start, *options], env=VARIABLES, start_new_session=True)
        try:
            deadline = time.monotonic() + 120
            while not Path(folder, "ray_current_cluster").exists():
                assert head.poll() is None and time.monotonic() < deadline, "Ray did not start."
                time.sleep(0.2)
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(head.pid, signal.SIGTERM)
            head.wait(60)


def is_up(interface):
    return bool(subprocess.check_output(["ip", "link", "show", "up", "dev", interface]))


def actor_report(*preload, shim=()):
    command = [*shim, PYTHON, PROGRAMS / "ray_driver.py", ADDRESS, *preload]
    printed = subprocess.check_output(command, env=VARIABLES, text=True, timeout=180)
    return json.loads(next(line for line in printed.splitlines() if line.startswith("{")))


def test_ray_started_under_run_gives_its_actors_the_shim_unless_runtime_env_replaces_it():
    with ray_cluster(with_shim()):
        assert actor_report() == SERVED
        assert actor_report("libm.so.6") == UNSERVED


def test_runtime_env_reaches_a_running_cluster_and_run_on_the_driver_does_not():
    library = subprocess.check_output([COMMAND, "path"], text=True).strip()
    with ray_cluster([]):
        assert actor_report(shim=with_shim()) == UNSERVED
        assert actor_report(library) == SERVED
