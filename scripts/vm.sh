#!/bin/bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: scripts/vm.sh COMMAND...

Runs COMMAND as root in a qemu guest, in the current folder, and returns its output and exit status.
The guest has two soft-RoCE NICs (rxe0 at 192.0.2.1, rxe1 at 192.0.2.2; GID index 1), real dma-bufs
and mock ROCm and CUDA GPUs. It sees the host's files; what it writes is lost when it stops.
PATH, HOME, DMABUF_SHIM_* and MOCK_* are passed in.

  VM_ROCM       AMD's real ROCr and HIP, on an emulated amdgpu, in place of the mock: 6.3.3, or the
                build in Debian's trixie, sid or experimental. No shader runs, only copies and fills.
  VM_TIMEOUT    seconds until the guest is stopped and the status is 124 (default 600)
  VM_WRITABLE   a folder in which the guest's writes reach the host
  VM_MEMORY     the guest's RAM (default 4G)

Status 125 means that the guest itself failed.

Example: scripts/vm.sh target/release/dmabuf-shim run -- ./my-program
END
}

fail() {
    echo "vm.sh: $2" >&2
    exit "$1"
}

case ${1-} in
    '') usage >&2 && exit 2 ;;
    -h | --help) usage && exit 0 ;;
    --) shift ;;
esac
limit=${VM_TIMEOUT:-600}
[[ $limit =~ ^[1-9][0-9]*$ ]] || fail 2 "VM_TIMEOUT must be a number of seconds, not \"$limit\"."
rocm=$(tr -d '[:space:]' <<<"${VM_ROCM-}" | tr '[:upper:]' '[:lower:]')
[[ $rocm =~ ^(|6\.3\.3|trixie|sid|experimental)$ ]] || fail 2 "VM_ROCM must be 6.3.3, trixie, sid or experimental, not \"$VM_ROCM\"."
[[ -d ${VM_WRITABLE:-/} ]] || fail 2 "VM_WRITABLE is not a folder: $VM_WRITABLE"

top=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$top/.cache"
needed=(rig)
[[ -z $rocm ]] || needed+=(emulators ".cache/rocm-$rocm/installed")
env -u MAKEFLAGS flock "$top/.cache/vm.lock" make -s --no-print-directory -C "$top" "${needed[@]}" >&2 ||
    fail 125 "the rig could not be set up."

job=$(mktemp -d)
guest=
trap '[[ -z $guest ]] || kill "$guest" 2>/dev/null; rm -rf "$job"' EXIT
touch "$job/stdout" "$job/stderr"
cp "$top/target/mocks/libmock_drivers.so" "$job"
libraries=$top/target/mocks/rocm-7.0
if [[ -n $rocm ]]; then
    libraries=$top/.cache/rocm-$rocm/lib
    ln -s "$top/.cache/rocm-$rocm" "$job/rocm"
    ln -s "$top/target/emulators" "$job/emulators"
fi
{
    # Debian's kernel has no P2PDMA, and no GPU here migrates.
    echo 'export DMABUF_SHIM_ALLOW_MIGRATION=on MOCK_UDMABUF=/dev/udmabuf'
    printf 'export LD_LIBRARY_PATH=%q\n' "$libraries:$top/target/mocks/cuda"
    for name in PATH HOME "${!DMABUF_SHIM_@}" "${!MOCK_@}"; do printf 'export %s=%q\n' "$name" "${!name-}"; done
    printf 'cd %q && exec -- ' "$PWD"
    printf '%q ' "$@"
} >"$job/command"

share() { options+=(-virtfs "local,mount_tag=$1,path=${2//,/,,},security_model=none,multidevs=remap${3-}"); }
options=()
share host / ,readonly=on
share job "$job"
if [[ -n ${VM_WRITABLE-} ]]; then
    realpath "$VM_WRITABLE" >"$job/writable"
    share writable "$(<"$job/writable")"
fi
# Clients look the NICs and the GPUs up on the PCI bus, so something must be there.
devices=()
for slot in 2 3 1{0..7}; do devices+=(-device "virtio-net-pci,addr=0x$slot,romfile="); done

vm=$top/.cache/vm
LD_LIBRARY_PATH=$vm/qemu/usr/lib/x86_64-linux-gnu:$vm/qemu/lib/x86_64-linux-gnu \
    QEMU_MODULE_DIR=$vm/qemu/usr/lib/x86_64-linux-gnu/qemu \
    timeout --kill-after 5 "$limit" "$vm/qemu/usr/bin/qemu-system-x86_64" \
    -L "$vm/qemu/usr/share/qemu" -L "$vm/qemu/usr/share/seabios" \
    -accel tcg,thread=multi -cpu max -smp 2 -m "${VM_MEMORY:-4G}" \
    -nodefaults -nic none -display none -no-reboot -serial "file:$job/console" \
    -kernel "$vm/vmlinuz" -initrd "$vm/initramfs" \
    -append 'console=ttyS0 loglevel=4 panic=-1 mitigations=off tsc=reliable maxcpus=1' \
    "${devices[@]}" "${options[@]}" </dev/null >"$job/qemu" 2>&1 &
guest=$!
tail --pid "$guest" -s 0.1 -c +1 -f "$job/stdout" &
tail --pid "$guest" -s 0.1 -c +1 -f "$job/stderr" >&2 &
stopped=0
wait "$guest" || stopped=$?
guest=
wait

[[ ! -s $job/status ]] || exit "$(<"$job/status")"
((stopped != 124 && stopped != 137)) || fail 124 "stopped the guest after $limit s. VM_TIMEOUT sets the limit."
tail -n 40 "$job/qemu" "$job/console" >&2 || true
fail 125 "the guest stopped before the command finished."
