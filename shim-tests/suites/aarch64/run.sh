#!/bin/bash
# Builds the libraries for aarch64, and runs the quick tests under qemu-user.
set -euo pipefail
cd "$(dirname "$0")/../../.."
triple=aarch64-unknown-linux-gnu
out=target/aarch64
mkdir -p "$out"

cat >"$out/run" <<'END'
#!/bin/bash
exec qemu-aarch64-static -L /usr/aarch64-linux-gnu \
    -E "LD_PRELOAD=${TARGET_PRELOAD-}" -E "LD_LIBRARY_PATH=${TARGET_LIBRARIES-}:${0%/*}/mocks/verbs" "$@"
END
chmod +x "$out/run"

# shellcheck source=scripts/cross-aarch64.sh
. scripts/cross-aarch64.sh
export CARGO_BUILD_TARGET=$triple CARGO_TARGET_DIR=$out
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
# There is no libibverbs for this target, so the tests link against the mock.
export CARGO_ENCODED_RUSTFLAGS=-L$PWD/$out/mocks/verbs

cargo build --locked --release -p dmabuf-shim -p dmabuf-shim-dlsym
cargo build --locked -p mock-hsa -p mock-hip -p mock-cuda -p mock-cudart -p mock-verbs
# Tests pretend to have 64 KiB pages, and real ones would leave no gaps between a library's segments.
CC='aarch64-linux-gnu-gcc -Wl,-z,max-page-size=4096' python3 shim-tests/fixtures/mocks/link_mocks.py "$out/$triple/debug" "$out/mocks"
ln -sf libibverbs.so.1 "$out/mocks/verbs/libibverbs.so"
shim-tests/fixtures/plant-offset-zero.sh "$out/mocks"

# The two modules left out run this machine's own programs and libraries, which are x86-64. Two
# tests need a child with one thread, and qemu adds one. The last forbids writing files, and qemu
# writes one to emulate /proc/self/maps.
TEST_PRODUCT=$out/$triple/release TEST_MOCKS=$out/mocks TEST_CC=aarch64-linux-gnu-gcc TEST_RUNNER=$PWD/$out/run \
    cargo test --locked --config "target.$triple.runner=['$out/run']" -p shim-tests --test quick -- \
    --skip neighbours:: --skip real_rocr:: --skip lock_is_orphaned --skip others_fork_and_load \
    --skip limit_on_file_size "$@"
