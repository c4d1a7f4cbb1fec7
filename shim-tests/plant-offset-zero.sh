#!/bin/bash
# Builds a copy of the library that drops the dma-buf offset, so that tests can show they catch it.
set -euo pipefail
copy=target/planted-source
rm -rf "$copy"
mkdir -p "$copy" target/mocks/planted
cp -a Cargo.toml Cargo.lock build.rs src crates shim-tests "$copy"
sed -i 's/let Window { fd, offset } = window;/let (fd, offset) = (window.fd, 0);/' "$copy/src/verbs/mod.rs"
if cmp -s {.,"$copy"}/src/verbs/mod.rs; then
    echo "The line to plant the bug in has changed. Update $0." >&2
    exit 1
fi
cargo build --quiet --locked --manifest-path "$copy/Cargo.toml" --target-dir target/planted -p dmabuf-shim
cp target/planted/debug/libdmabuf_shim.so target/mocks/planted/
