#!/bin/bash
# Runs in the guest: makes two soft-RoCE NICs, runs the job, and powers off.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
trap '/rig/busybox poweroff -f' EXIT

echo 4096 >/sys/module/udmabuf/parameters/size_limit_mb
ip link set lo up
ip link add net0 type veth peer name net1
for n in 0 1; do
    # Both ends have local addresses, and the kernel would drop each other's packets.
    echo 1 >"/proc/sys/net/ipv4/conf/net$n/accept_local"
    ip address add "192.0.2.$((n + 1))/24" dev "net$n"
    ip link set "net$n" up
    rdma link add "rxe$n" type rxe netdev "net$n"
done

# MORI hangs unless a NIC's sysfs path holds a PCI address.
mount -t tmpfs tmpfs /sys/class/infiniband
for n in 0 1; do
    place=/rig/pci0000:00/0000:00:0$((n + 2)).0/infiniband/rxe$n
    mkdir -p "$place"
    mount --bind "/sys/devices/virtual/infiniband/rxe$n" "$place"
    ln -s "$place" "/sys/class/infiniband/rxe$n"
done

# This file comes after LD_PRELOAD, which stays free for the job to set.
echo /rig/rxe_provider.so >/etc/ld.so.preload
if [[ -L /rig/job/rocm ]]; then
    export ROCM_PATH=/rig/rocm EMULATED_AMDGPU=/rig/amdgpu
    cp -P /rig/job/rocm /rig/
    cp -a /rig/job/emulators/{libamdgpu.so,trees/amdgpu} /rig/
    echo /rig/libamdgpu.so >>/etc/ld.so.preload
    # Another suite's ROCm needs that suite's glibc, which then has to serve every program.
    if [[ -e $ROCM_PATH/lib/libc.so.6 ]]; then
        mount -t overlay -o "lowerdir=$ROCM_PATH/lib:/usr/lib/x86_64-linux-gnu" overlay /usr/lib/x86_64-linux-gnu
    fi
fi
cp /rig/job/libmock_drivers.so /rig/
echo /rig/libmock_drivers.so >>/etc/ld.so.preload
ln -sf /proc/self/fd/0 /dev/stdin
ln -sf /proc/self/fd/1 /dev/stdout
ln -sf /proc/self/fd/2 /dev/stderr
ulimit -l unlimited
status=0
bash /rig/job/command </dev/null >>/rig/job/stdout 2>>/rig/job/stderr || status=$?
echo "$status" >/rig/job/status
