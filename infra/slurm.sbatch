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
port=$((20000 + SLURM_JOB_ID % 10000))  # Two jobs may share a node.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=$(scontrol --oneliner show node "${nodes[0]}" | grep -oP 'NodeAddr=\K\S+')
head=$(getent ahostsv4 "$head" | awk 'NR == 1 {print $1}')

export RAY_ADDRESS=$head:$port RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN
# Slurm ends every node at once, so a node that tried to drain would wait for a head that is gone.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
scratch=/tmp/pcbias-job-$SLURM_JOB_ID  # Ray's sockets need a short path, the same on every node.

# start_ray NODE OPTIONS...: a step that holds one node's share of the job.
start_ray() {
    # Ray's head probes the clouds' metadata addresses, unless its home has that file.
    # shellcheck disable=SC2016
    srun --quiet --nodes 1 --ntasks 1 --nodelist "$1" --cpus-per-task "$SLURM_CPUS_PER_TASK" bash -ec '
        mkdir -p -m 700 "$0" && [ -O "$0" ] && echo {} > "$0/ray_bootstrap_config.yaml"
        trap "rm -rf $0" EXIT
        gpus=$(tr , " " <<< "${CUDA_VISIBLE_DEVICES/NoDevFiles/}" | wc -w)
        PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local} HOME=$0 ray start --block \
            --num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "$gpus" --disable-usage-stats \
            --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0 "$@" > /dev/null
    ' "$scratch" "${@:2}" &
    steps+=($!)
}

# await COUNT: until so many nodes have joined.
await() {
    timeout 600 python - "$1" <<'PYTHON' || { echo "Ray didn't start on $1 nodes." >&2; exit 1; }
import logging, os, socket, sys, time
import ray

host, port = os.environ["RAY_ADDRESS"].split(":")
while socket.socket().connect_ex((host, int(port))):
    time.sleep(1)
ray.init(logging_level=logging.ERROR)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)
PYTHON
}

steps=() sweep='' out_of_time=''
trap 'kill "${steps[@]}" 2> /dev/null || true; wait' EXIT
trap 'out_of_time=yes; kill $sweep 2> /dev/null || true' USR1
trap 'kill $sweep 2> /dev/null || exit 143' TERM

start_ray "${nodes[0]}" --head --node-ip-address "$head" --port "$port" --temp-dir "$scratch" \
    --include-dashboard false
await 1
for node in "${nodes[@]:1}"; do
    start_ray "$node" --address "$RAY_ADDRESS"
done
await "${#nodes[@]}"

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
