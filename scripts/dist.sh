#!/bin/bash
# Usage: dist.sh [aarch64]   Builds a wheel and a tarball for glibc 2.28 into dist/, for this machine's
# architecture. Run after that with an argument, it adds those for the other.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.cache/tools/bin:$PATH
oldest_glibc=2.28
architecture=${1:-$(uname -m)}
triple=$architecture-unknown-linux-gnu
# A folder of its own, or this build and the native one would each rebuild the other's tools.
out=target/portable
built=$out/$triple/release
native_command=$out/$(uname -m)-unknown-linux-gnu/release/dmabuf-shim
libibverbs=$(cc -print-file-name=libibverbs.so)
if (($#)); then
    # shellcheck source=scripts/cross-aarch64.sh
    . scripts/cross-aarch64.sh
    out=target/portable-aarch64 built=target/portable-aarch64/$triple/release
    libibverbs=$PWD/.cache/libibverbs-aarch64/usr/lib/aarch64-linux-gnu/libibverbs.so.1
else
    rm -rf dist target/dist
fi

# Zig only links: no C goes into these files, and ibverbs-sys configures rdma-core with the system's
# compiler. Zig sees no system library but libibverbs, which is not bundled.
mkdir -p $out/zig
ln -sf "$libibverbs" $out/zig/libibverbs.so
cat >$out/zig/zigcc <<END
#!/bin/bash
exec cargo-zigbuild zig cc -- -target $architecture-linux-gnu.$oldest_glibc -L "\${0%/*}" "\$@"
END
chmod +x $out/zig/zigcc
cargo build-product --target "$triple" --target-dir $out --config "target.$triple.linker='$out/zig/zigcc'"

name=dmabuf-shim-$("$native_command" --version | cut -d ' ' -f 2)-$architecture
stage=target/dist/$name
mkdir -p dist
scripts/install.sh "$built" "$stage" "$native_command"

# Zig falls back to a newer glibc without saying so.
newest=$(readelf --version-info "$stage"/bin/* "$stage"/lib/dmabuf-shim/* | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
if ! printf '%s\n' "$newest" "GLIBC_$oldest_glibc" | sort -V -C; then
    echo "The built files need $newest, not GLIBC_$oldest_glibc." >&2
    exit 1
fi

tar -C target/dist --owner 0 --group 0 --sort name -czf "dist/$name.tar.gz" "$name"
DMABUF_SHIM_PREBUILT=$stage DMABUF_SHIM_PLATFORM=manylinux_${oldest_glibc/./_}_$architecture \
    hatchling build --target wheel --directory dist
(cd dist && sha256sum -- *.tar.gz *.whl >SHA256SUMS)
ls dist
