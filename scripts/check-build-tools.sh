#!/bin/bash
# Names whatever a build from source needs and this machine lacks. It installs nothing.
set -uo pipefail

missing=()
needs() {
    local name=$1
    shift
    "$@" >/dev/null 2>&1 || missing+=("$name")
}
has_libclang() { [[ -n ${LIBCLANG_PATH-} ]] || { /sbin/ldconfig -p | grep 'libclang[-.0-9]*\.so'; }; }

needs "cargo (Rust 1.90 or later, from rustup)" command -v cargo
needs "a C compiler (gcc)" command -v cc
for tool in cmake make pkg-config python3; do needs "$tool" command -v "$tool"; done
needs "libclang (libclang-dev)" has_libclang
if command -v pkg-config >/dev/null; then
    needs "libibverbs' headers (libibverbs-dev)" pkg-config --exists libibverbs
    needs "libnl's headers (libnl-3-dev, libnl-route-3-dev)" pkg-config --exists libnl-3.0 libnl-route-3.0
fi

if ((${#missing[@]})); then
    echo "To build dmabuf-shim, install:" >&2
    printf '  %s\n' "${missing[@]}" >&2
    exit 1
fi
