#!/bin/bash
# Usage: plant-offset-zero.sh MOCKS
# Builds a copy of the library that drops the dma-buf offset, so that tests can show they catch it.
set -euo pipefail
copy=target/planted-source
rm -rf "$copy"
mkdir -p "$copy" "$1/planted"
cp -a Cargo.toml Cargo.lock build.rs src crates shim-tests "$copy"
file=src/policy/rewrite.rs
sed -i 's/door.dmabuf(window, /door.dmabuf(super::Window { offset: 0, ..window }, /' "$copy/$file"
touch -r $file "$copy/$file"
if cmp -s {.,"$copy"}/$file; then
    echo "The line to plant the bug in has changed. Update $0." >&2
    exit 1
fi
cargo build --quiet --locked --manifest-path "$copy/Cargo.toml" --target-dir target/planted -p dmabuf-shim
cp "target/planted/${CARGO_BUILD_TARGET-}/debug/libdmabuf_shim.so" "$1/planted/"
