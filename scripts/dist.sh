#!/bin/bash
# Builds the wheel and the tarball into dist/, for this machine's architecture and glibc 2.28.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.cache/tools/bin:$PATH
oldest_glibc=2.28
architecture=$(uname -m)
triple=$architecture-unknown-linux-gnu
# A folder of its own, or this build and the native one would each rebuild the other's tools.
out=target/portable
built=$out/$triple/release

# Zig only links: no C goes into these files, and ibverbs-sys configures rdma-core with the system's
# compiler. Zig sees no system library but libibverbs, which is not bundled.
mkdir -p $out/zig
ln -sf "$(cc -print-file-name=libibverbs.so)" $out/zig/
cat >$out/zig/zigcc <<END
#!/bin/bash
exec cargo-zigbuild zig cc -- -target $architecture-linux-gnu.$oldest_glibc -L "\${0%/*}" "\$@"
END
chmod +x $out/zig/zigcc
cargo build-product --target "$triple" --target-dir $out --config "target.$triple.linker='$out/zig/zigcc'"

name=dmabuf-shim-$("$built/dmabuf-shim" --version | cut -d ' ' -f 2)-$architecture
stage=target/dist/$name
rm -rf dist target/dist
mkdir -p dist
scripts/install.sh "$built" "$stage"

# Zig falls back to a newer glibc without saying so.
newest=$(objdump -T "$stage"/bin/* "$stage"/lib/dmabuf-shim/* | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
if ! printf '%s\n' "$newest" "GLIBC_$oldest_glibc" | sort -V -C; then
    echo "The built files need $newest, not GLIBC_$oldest_glibc." >&2
    exit 1
fi

tar -C target/dist --owner 0 --group 0 --sort name -czf "dist/$name.tar.gz" "$name"
DMABUF_SHIM_PREBUILT=$built hatchling build --target wheel --directory dist
(cd dist && sha256sum -- *.tar.gz *.whl >SHA256SUMS)
ls dist
