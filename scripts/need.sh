#!/bin/bash
# Usage: need.sh GROUP...   Installs the Debian packages that are missing for each group below.
set -euo pipefail

declare -A groups=(
    [build]="gcc make cmake pkg-config python3 libclang-dev libibverbs-dev libnl-3-dev libnl-route-3-dev"
    [vm]="binutils busybox-static cpio ibverbs-providers ibverbs-utils iproute2 kmod libelf1 xz-utils
          libcurl4 libdrm-amdgpu1 libnuma1 libpci3"
    [test]="git libfabric-bin libjemalloc2 openmpi-bin perftest shellcheck strace valgrind"
    [emulators]="ibverbs-providers libdrm-dev"
    [python]="python3-venv"
    [aarch64]="gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user-static"
)
wanted=()
for group in "$@"; do
    read -r -d '' -a packages <<<"${groups[$group]}" || true
    wanted+=("${packages[@]}")
done

if ! command -v dpkg-query >/dev/null; then
    # check-build-tools.sh says exactly what a build lacks.
    [[ $* == build ]] || echo "There is no apt here, so install the equivalents of these yourself: ${wanted[*]}" >&2
    exit 0
fi

missing=()
for package in "${wanted[@]}"; do
    # Ubuntu 24.04 and Debian 13 rename some libraries.
    states=$(dpkg-query -W -f '${db:Status-Status}\n' "$package" "${package}t64" 2>/dev/null || true)
    grep -qx installed <<<"$states" || missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "Installing with apt: ${missing[*]}" >&2
as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq >&2
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
