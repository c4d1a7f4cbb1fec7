#!/bin/bash
# Drains a node that has lost a GPU or a rail, and resumes it once it passes again. In slurm.conf:
#
#   HealthCheckProgram=/etc/slurm/slurm-health-check.sh
#   HealthCheckInterval=300
#
# Slurm only logs this program's exit status, so it drains the node itself. Slurm gives it no PATH.
export PATH=/usr/local/bin:/usr/bin:/bin
# Write this file with `dmabuf-shim check --save` while the node is healthy.
baseline=/etc/dmabuf-shim/baseline.json
node=$SLURMD_NODENAME
mark="dmabuf-shim:"

options=(--passive --brief)
[[ ! -e $baseline ]] || options+=(--baseline "$baseline")
# Slurm kills this program after 60 s, and a NIC whose firmware hangs also hangs a read of sysfs.
line=$(timeout --kill-after=5 40 dmabuf-shim doctor "${options[@]}")
status=$?

reason=$(sinfo --noheader --nodes="$node" --format=%E)
# A node that someone else has drained stays drained, with their reason.
if [[ $reason != none && $reason != "$mark"* ]]; then
    exit "$status"
elif ((status != 0)); then
    scontrol update NodeName="$node" State=DRAIN Reason="$mark ${line:-no answer, exit status $status}"
elif [[ $reason != none ]]; then
    scontrol update NodeName="$node" State=RESUME
fi
exit "$status"
