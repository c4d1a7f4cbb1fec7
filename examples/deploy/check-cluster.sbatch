#!/bin/bash
# Qualifies the nodes of one Slurm allocation. The summary goes to the job's log, and the job fails unless all pass.
#
#   sbatch --wait --nodes=64 --gpus-per-node=8 check-cluster.sbatch --min-bandwidth 80%
#   bad=$(cat bad-hosts.txt) && sbatch --exclude="$bad" serve.sbatch
#
# bad-hosts.txt is written only if the other nodes pass together. A fault of a route or of a whole rail names no
# host, so an empty list alone would not mean that the cluster is fit.
#SBATCH --job-name=dmabuf-shim-check
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=30

# Some sites end a whole step when one task dies, and then no report would name the dead node.
# With pyxis, add --container-image=IMAGE here, so that the serving image's libraries are the ones tested.
launch=(srun --kill-on-bad-exit=0 --wait=0)

rm -f bad-hosts.txt
bad=$("${launch[@]}" dmabuf-shim check --cluster --bad-hosts "$@")
status=$?
if ((status != 0)); then
    [[ $bad ]] || exit "$status"
    rest=$((SLURM_JOB_NUM_NODES - $(scontrol show hostnames "$bad" | wc -l)))
    ((rest > 0)) || exit "$status"
    echo "Checking again without $bad."
    "${launch[@]}" --exclude="$bad" --nodes="$rest" --ntasks="$rest" dmabuf-shim check --cluster "$@" || exit "$status"
fi
echo "$bad" >bad-hosts.txt
exit "$status"
