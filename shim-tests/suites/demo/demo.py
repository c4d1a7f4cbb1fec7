"""`make demo`, as it runs in the guest."""

import subprocess
import sys

from ranks import COMMAND, MORI, finish, start, with_shim


def show(title: str, shim: list[str]) -> list[bool]:
    print(f"\n== {title}", flush=True)
    ranks = finish(start(MORI, shim))
    for number, rank in enumerate(ranks):
        status = rank.process.returncode
        print(f"rank {number} {'aborted' if status < 0 else f'exited with {status}'}:")
        for line in rank.output().splitlines():
            print(f"  {line}")
    return [rank.succeeded() for rank in ranks]


def main() -> None:
    print("The released amd-mori 1.2.2 wheel, on soft-RoCE and a mock AMD GPU.")
    if any(show("Without the shim", [])):
        sys.exit("MORI was expected to fail without the shim.")
    if not all(show("With the shim", with_shim())):
        sys.exit("MORI failed with the shim.")
    print("\n== dmabuf-shim loopback", flush=True)
    sys.exit(subprocess.run([COMMAND, "loopback", "--gpu", "rocm:0"], check=False).returncode)


if __name__ == "__main__":
    main()
