"""Times `status` on many processes with many regions. `make bench-status` runs this."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

TOP = Path(__file__).resolve().parents[3]
MOCKS = TOP / "target/mocks"
PROCESSES, REGIONS, RUNS = 16, 2000, 15
MOST_SECONDS = 0.2


def main(command: str) -> int:
    with tempfile.TemporaryDirectory() as root, ExitStack() as servers:
        program = f"{root}/server"
        source = TOP / "shim-tests/fixtures/programs/hold_regions.c"
        subprocess.run(["cc", "-D_GNU_SOURCE", "-o", program, source, "-ldl", "-lpthread"], check=True)
        # With counters to read, `status` also waits to see whether they rise.
        counters = Path(root, "sys/class/infiniband/mock0/ports/1/hw_counters")
        counters.mkdir(parents=True)
        (counters / "local_ack_timeout_err").write_text("0\n")
        variables = {
            "LD_PRELOAD": str(MOCKS / "libmock_host.so"),
            "LD_LIBRARY_PATH": f"{MOCKS}/cuda:{MOCKS}/verbs",
            "MOCK_HOST_ROOT": root,
            "DMABUF_SHIM_LOG": "off",
        }

        def start_server() -> str:
            arguments = [command, "run", "--", program, str(REGIONS), "0"]
            server = subprocess.Popen(arguments, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            servers.enter_context(server)
            assert server.stdout and server.stdout.readline()
            return str(server.pid)

        pids = [start_server() for _ in range(PROCESSES)]

        def seconds() -> float:
            start = time.monotonic()
            printed = subprocess.check_output([command, "status", "--strict", "--json", *pids], env=variables)
            elapsed = time.monotonic() - start
            report = json.loads(printed)
            assert [process["total"]["regions"] for process in report["processes"]] == [REGIONS] * PROCESSES
            assert not report["counters_unread"]
            return elapsed

        median = statistics.median(seconds() for _ in range(RUNS))
    print(f"status, {PROCESSES} processes with {REGIONS} regions each: {median:.3f} s, with 0.1 s of watching counters")
    return int(median >= MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
