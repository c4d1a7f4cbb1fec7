#!/bin/bash
# Prepares .cache/vm: qemu, a kernel and an initramfs. Both are unpacked rather than installed, so
# the host's own kernel, boot files and qemu are left alone.
set -euo pipefail
cd "$(dirname "$0")/.."
guest=$PWD/shim-tests/fixtures/guest
cache=$PWD/.cache/vm
PATH=$PATH:/usr/sbin:/sbin

unpack() {
    local into=$1 deb
    shift
    echo "Downloading into .cache/vm: $*" >&2
    rm -rf "$into" "$into.part"
    mkdir -p "$into.part"
    (cd "$into.part" && apt-get download -qq -o APT::Sandbox::User=root "$@")
    for deb in "$into.part"/*.deb; do dpkg-deb -x "$deb" "$into.part" && rm "$deb"; done
    mv "$into.part" "$into"
}

dependency() { apt-cache depends "$1" | awk -v pattern="$2" '$1 == "Depends:" && $2 ~ pattern { print $2 }'; }

if [[ ! -d $cache/qemu || ! -d $cache/kernel ]]; then
    if ! grep -qs 'VERSION_CODENAME=bookworm' /etc/os-release; then
        echo "The rig needs Debian 12's qemu-system-x86 and linux-image-6.12-amd64. Run it in a debian:12 container." >&2
        exit 1
    fi
    # Debian drops old kernels, so a stale index names files that are gone.
    ((EUID != 0)) || apt-get update -qq
    mapfile -t qemu < <(apt-get install -s --no-install-recommends qemu-system-x86 | awk '$1 == "Inst" { print $2 }')
    mapfile -t qemu < <(printf '%s\n' "${qemu[@]}" qemu-system-{x86,common,data} seabios | sort -u)
    unpack "$cache/qemu" "${qemu[@]}"
    image=$(dependency linux-image-6.12-amd64 '^linux-image')
    headers=${image/image/headers}
    unpack "$cache/kernel" "$image" "$headers" "$(dependency "$headers" '-common$')" "$(dependency "$headers" '^linux-kbuild')"
fi

kernel=$cache/kernel
release=$(basename "$kernel"/lib/modules/*)
depmod -b "$kernel" "$release"
# kbuild cannot work in a path with spaces, and the headers name their other half absolutely.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch"/{module,root/bin,root/modules}
cp -a "$kernel/usr" "$scratch/"
sed -i "s|/usr/src/|$scratch/usr/src/|" "$scratch/usr/src/linux-headers-$release/Makefile"
cp "$guest/rxe_dmabuf.c" "$scratch/module/"
echo 'obj-m := rxe_dmabuf.o' >"$scratch/module/Kbuild"
env -u MAKEFLAGS make -s -C "$scratch/usr/src/linux-headers-$release" M="$scratch/module" CONFIG_DEBUG_INFO_BTF_MODULES= modules

root=$scratch/root
modprobe -d "$kernel" -S "$release" -C /dev/null --show-depends -a \
    virtio_pci 9pnet_virtio 9p overlay veth crc32_generic rdma_rxe rdma_ucm \
    bridge sch_tbf sch_ingress cls_u32 act_gact |
    sed -n 's/^insmod \(.*[^ ]\) *$/\1/p' | awk '!seen[$0]++' | while read -r module; do
    name=$(basename "$module" .xz)
    xz -dcf "$module" >"$root/modules/$name"
    echo "$name"
done >"$root/modules/order"
cp "$scratch/module/rxe_dmabuf.ko" "$root/modules/"
echo rxe_dmabuf.ko >>"$root/modules/order"
cc -shared -fPIC -O2 -Wall -Werror -o "$root/rxe_provider.so" "$guest/rxe_provider.c"
cp /bin/busybox "$root/bin/"
cp "$guest/init" "$guest/start.sh" "$kernel/boot/config-$release" "$root/"
cp "$kernel/boot/vmlinuz-$release" "$cache/vmlinuz"
(cd "$root" && find . | cpio --quiet -o -H newc) >"$scratch/initramfs"
mv "$scratch/initramfs" "$cache/initramfs"
