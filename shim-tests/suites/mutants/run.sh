#!/bin/bash
# Runs cargo-mutants on the policy, flag and offset code. .cargo/mutants.toml names the files, and
# explains each mutant that no test can kill.
# Usage: run.sh QUICK_TEST_PROGRAM [OPTION...], with options of cargo-mutants.
set -euo pipefail
cd "$(dirname "$0")/../../.."
if [[ ! -x .cache/mutants/bin/cargo-mutants ]]; then
    echo "Installing cargo-mutants from crates.io into .cache/mutants" >&2
    cargo install --quiet --locked --root .cache/mutants cargo-mutants
fi

# The folder holds a copy of the test program, and what cargo.py learns about its tests.
export MUTANTS_WORK=$PWD/target/mutants
mkdir -p "$MUTANTS_WORK"
touch "$MUTANTS_WORK/failed-tests"
install "$1" "$MUTANTS_WORK/quick"
CARGO=$PWD/shim-tests/suites/mutants/cargo.py .cache/mutants/bin/cargo-mutants mutants \
    --gitignore true --output target --no-shuffle --jobs 2 --timeout 900 -p dmabuf-shim "${@:2}"
