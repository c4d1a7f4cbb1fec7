#!/usr/bin/env python3
"""Stands in for cargo in the copy of the tree that holds a mutant.

The tests preload the library instead of linking it, so only the library is built for each mutant.
The first test that fails settles it. Neighbouring mutants mostly fail the same test, so the tests
are sorted by their time, divided by how often and how lately they have failed.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

WORK = Path(os.environ["MUTANTS_WORK"])
FAILED_TESTS = WORK / "failed-tests"
SECONDS = WORK / "seconds.json"
UNIT_TESTS = "unit tests"
# The time that is measured for the unit tests is mostly that of their first build.
SECONDS_OF_UNIT_TESTS = {UNIT_TESTS: 2}
# These modules test the mocks, the hooks' surroundings or endurance, and none of the mutated code alone.
LEFT_OUT = ["binaries::", "concurrency::", "_conformance::", "hangs::", "loader::", "neighbours::"]
OTHER_VENDORS_TESTS = {
    "src/gpu/cuda": ["rocm::", "rocm_vmm::", "mapping_table::", "placement::"],
    "src/gpu/rocm": ["cuda::", "grace::"],
}
SECONDS_TO_HANG = 45


def other_vendors_tests() -> list[str]:
    for folder, tests in OTHER_VENDORS_TESTS.items():
        if any("changed by cargo-mutants" in source.read_text() for source in Path(folder).iterdir()):
            return tests
    return []


def tests_by_promise() -> list[str]:
    skips = [f"--skip={pattern}" for pattern in LEFT_OUT + other_vendors_tests()]
    listing = subprocess.check_output([WORK / "quick", "--list", "--format=terse", *skips], text=True)
    tests = [UNIT_TESTS, *(line.removesuffix(": test") for line in listing.splitlines())]
    seconds = json.loads(SECONDS.read_text()) if SECONDS.exists() else {}
    seconds |= SECONDS_OF_UNIT_TESTS
    odds = dict.fromkeys(tests, 1.0)
    for age, test in enumerate(reversed(FAILED_TESTS.read_text().splitlines())):
        odds[test] = odds.get(test, 0) + 1 + 100 * 0.6**age
    return sorted(tests, key=lambda test: seconds.get(test, 0) / odds[test])


def passes(test: str) -> bool:
    command = [str(WORK / "quick"), "--exact", test]
    if test == UNIT_TESTS:
        command = ["cargo", "test", "--locked", "-p", "dmabuf-shim", "--lib"]
    environment = os.environ | {"TEST_PRODUCT": str(Path("target/debug").resolve()), "RUST_BACKTRACE": "0"}
    child = subprocess.Popen(command, env=environment, start_new_session=True)
    try:
        return child.wait(SECONDS_TO_HANG) == 0
    except subprocess.TimeoutExpired:
        print(f"{test} hangs")
        os.killpg(child.pid, signal.SIGKILL)
        return False


def run_tests() -> int:
    seconds = {}
    for test in tests_by_promise():
        start = time.monotonic()
        if not passes(test):
            with FAILED_TESTS.open("a") as failed_tests:
                print(test, file=failed_tests)
            return 1
        seconds[test] = time.monotonic() - start
    if not SECONDS.exists():
        SECONDS.write_text(json.dumps(seconds))
    return 0


if __name__ == "__main__":
    if sys.argv[1] != "test":
        os.execvp("cargo", ["cargo", *sys.argv[1:]])
    if "--no-run" in sys.argv:
        os.execvp("cargo", ["cargo", "build", "--locked", "-p", "dmabuf-shim", "-p", "dmabuf-shim-dlsym"])
    sys.exit(run_tests())
