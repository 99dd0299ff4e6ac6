#!/usr/bin/env bash
# A study on Slurm. It has run on one node without GPUs, and never across nodes.
#
#     source .venv/bin/activate
#     sbatch deploy/slurm.sh guidance_position --data /shared/kitti --out /shared/results --budget paper
#
# A job that is requeued, or submitted again after its time limit, goes on from the checkpoints.
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=4 --cpus-per-task=32 --time=24:00:00 --requeue
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export DCAE_CACHE=/tmp/dcae-$SLURM_JOB_USER # On each node's own disk

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((6379 + SLURM_JOB_ID % 1000))
start() {
  srun --overlap --nodes=1 --ntasks=1 --nodelist="$1" \
    ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" "${@:2}" &
}

start "${nodes[0]}" --head --port="$port" --include-dashboard=false
head=$!
export RAY_ADDRESS=${nodes[0]}:$port
until timeout 20 ray status >/dev/null 2>&1; do
  if ! kill -0 "$head" 2>/dev/null || ((SECONDS > 300)); then
    echo "Ray's head did not start on ${nodes[0]}. Its messages are above." >&2
    exit 1
  fi
  sleep 2
done
for node in "${nodes[@]:1}"; do start "$node" --address="$RAY_ADDRESS"; done

# Trials start on the first node, and spread as the others join. Slurm ends Ray with this script.
dcae sweep "$@"
