#!/bin/bash
# Usage: install.sh BUILT PREFIX   Lays the built files out as the command expects to find them.
set -euo pipefail
install -D -t "$2/bin" "$1/dmabuf-shim"
install -D -t "$2/lib/dmabuf-shim" "$1"/{libdmabuf_shim.so,libdmabuf_shim_dlsym.so,dmabuf-shim-loopback}
install -D -m 644 -t "$2/share/doc/dmabuf-shim" README.md LICENSE-MIT LICENSE-APACHE
