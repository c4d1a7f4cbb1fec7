#!/bin/bash
# Usage: install.sh BUILT PREFIX [COMMAND]   Lays the built files out as the command expects to find them.
# COMMAND writes the man pages and completions, where BUILT's own cannot run on this machine.
set -euo pipefail
install -D -t "$2/bin" "$1/dmabuf-shim"
install -D -t "$2/lib/dmabuf-shim" "$1"/{libdmabuf_shim.so,libdmabuf_shim_dlsym.so,dmabuf-shim-loopback}
install -D -m 644 -t "$2/share/doc/dmabuf-shim" README.md CHANGELOG.md LICENSE-MIT LICENSE-APACHE
"${3:-$1/dmabuf-shim}" manual "$2/share"
