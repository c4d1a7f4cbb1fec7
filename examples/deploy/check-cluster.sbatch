#!/bin/bash
# Qualifies the nodes of one Slurm allocation, and writes the bad ones to bad-hosts.txt:
#
#   sbatch --nodes=64 --gpus-per-node=8 check-cluster.sbatch --min-bandwidth 80%
#   sbatch --exclude="$(cat bad-hosts.txt)" serve.sbatch
#
# The summary goes to the job's log. The job fails unless the whole cluster passes.
#SBATCH --job-name=dmabuf-shim-check
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=30

# Some sites end a whole step when one task dies, and then no report would name the dead node.
srun --kill-on-bad-exit=0 --wait=0 dmabuf-shim check --cluster --bad-hosts "$@" >bad-hosts.txt
