"""Times `doctor --passive` on a large mock node. `make bench-passive` runs this."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sysfs_tree import lay_out

MOCK_HOST = Path(__file__).resolve().parents[3] / "target/mocks/libmock_host.so"
RUNS = 15
MOST_SECONDS = 0.2


def main(command: str) -> int:
    with tempfile.TemporaryDirectory() as root:
        lay_out(Path(root), gpus=8, rails_for_each=4, other_functions=400)
        variables = {"LD_PRELOAD": str(MOCK_HOST), "MOCK_HOST_ROOT": root}

        def seconds(*options: str) -> float:
            start = time.monotonic()
            subprocess.run([command, "doctor", "--passive", *options], env=variables, check=True, capture_output=True)
            return time.monotonic() - start

        seconds("--save", f"{root}/baseline", "--expect-gpus", "8", "--expect-rails", "32")
        median = statistics.median(seconds("--brief", "--baseline", f"{root}/baseline") for _ in range(RUNS))
    print(f"doctor --passive --baseline, 8 GPUs, 32 rails and 400 other PCI functions: {median:.3f} s")
    return int(median >= MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
