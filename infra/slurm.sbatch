#!/usr/bin/env bash
# Runs a sweep with Ray over a Slurm allocation. Its arguments are those of `pcbias run`:
#
#     sbatch --nodes 4 --gpus-per-node 2 infra/slurm.sbatch loc --preset paper --store ~/results
#
# Activate the environment first. Near its time limit the job stops the sweep and requeues itself,
# and the store says where to go on. See docs/guides/cluster.md.
#
#SBATCH --job-name pcbias
#SBATCH --ntasks-per-node 1
#SBATCH --cpus-per-task 8
#SBATCH --time 4:00:00
#SBATCH --signal B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode append
set -euo pipefail

most_restarts=${PCBIAS_MOST_RESTARTS:-20}
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=$(scontrol --oneliner show node "${nodes[0]}" | grep -oP 'NodeAddr=\K\S+')
head=$(getent ahostsv4 "$head" | awk 'NR == 1 {print $1}')

export RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN

# start_ray NODE ROLE ADDRESS: a step that holds one node's share of the job. Its folder is private
# and its ports are free ones, since other jobs may share the node.
start_ray() {
    exec {step}< <(
        exec srun --quiet --nodes 1 --ntasks 1 --nodelist "$1" --input none \
            --cpus-per-task "$SLURM_CPUS_PER_TASK" python -P -m pcbias._run.ray.slurm "${@:2}"
    )
    outputs[$1]=$step
}

# await NODE: until its step is up. It then prints the cluster's address, perhaps after other lines.
await() {
    RAY_ADDRESS=$(timeout 900 grep -m 1 -oP '^Ray is at \K.+' <&"${outputs[$1]}") || {
        echo "Ray didn't start on $1." >&2
        exit 1
    }
}

# Each step removes its folder, and then its output closes. Slurm would log SIGTERM as an error.
stop_ray() {
    scancel --quiet --signal HUP "$SLURM_JOB_ID" || true
    for step in "${outputs[@]}"; do
        timeout 30 cat <&"$step" > /dev/null || true
    done
}

declare -A outputs=()
sweep='' out_of_time=''
trap stop_ray EXIT
trap 'out_of_time=yes; kill $sweep 2> /dev/null || true' USR1
trap 'kill $sweep 2> /dev/null || exit 143' TERM

start_ray "${nodes[0]}" head "$head"
await "${nodes[0]}"
for node in "${nodes[@]:1}"; do
    start_ray "$node" worker "$RAY_ADDRESS"
done
for node in "${nodes[@]:1}"; do
    await "$node"
done
export RAY_ADDRESS

pcbias run "$@" &
sweep=$!
status=0
wait "$sweep" || status=$?
if ((status > 128)); then  # A trap ends the first wait, while the sweep is still stopping.
    wait "$sweep" && status=0 || status=$?
fi
if [[ $out_of_time && $status != 0 ]] && ((${SLURM_RESTART_COUNT:-0} < most_restarts)); then
    echo "The time limit is near, so job $SLURM_JOB_ID goes back in the queue."
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
