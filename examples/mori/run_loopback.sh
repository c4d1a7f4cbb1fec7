#!/bin/bash
# Runs `dmabuf-shim loopback` from a checkout, such as inside a ROCm container. Options are passed on.
set -euo pipefail
top=$(cd "$(dirname "$0")/../.." && pwd)
[[ -x $top/target/release/dmabuf-shim-loopback ]] || make -C "$top" build >&2
exec "$top/target/release/dmabuf-shim" loopback "$@"
