#!/bin/bash
# Runs the profile "nightly" as one Slurm array for each kind of GPU, and then merges the bundles.
# Start it in a checkout, with gpumatrix on the PATH. FOLDER is on a file system that all nodes
# share, and keeps the history. Each KIND is HARDWARE:GRES_TYPE:SHARDS. See docs/separate-jobs.md.
#
#   nightly.sh submit /shared/ci H100:h100:4 L4:l4:1
#
#SBATCH --time=4:00:00
#SBATCH --cpus-per-task=8
#SBATCH --signal=B:TERM@120
set -euo pipefail

submit() {
  local folder work kind hardware gres shards job arrays=
  mkdir -p "$1/store"
  folder=$(realpath "$1")
  work=$(mktemp -d "$folder/run-$(date +%F)-XXXX")
  shift
  # The tasks may wait for hours. They all get the commit and the durations of this moment.
  git clone --quiet --recurse-submodules . "$work/project"
  git -C "$work/project" remote set-head origin --delete
  cp -R "$folder/store" "$work/history"
  for kind in "$@"; do
    IFS=: read -r hardware gres shards <<< "$kind"
    job=$(sbatch --parsable --array="1-$shards" --gres="gpu:$gres:1" \
      --output="$work/$hardware-%a.log" "$0" task "$work" "$hardware" "$shards")
    arrays+=":${job%%;*}"
  done
  sbatch --dependency="afterany$arrays" --output="$work/merge.log" "$0" merge "$work"
}

task() {
  local work=$1 hardware=$2 shards=$3 number=$SLURM_ARRAY_TASK_ID
  # Copies on the node's own disk: builds must not collide, and SQLite needs local locks.
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cp -a "$work/project" "$work/history" "$scratch"
  cd "$scratch/project"
  gpumatrix run --profile nightly --hardware "$hardware" --shard "$number/$shards" \
    --store "$scratch/history" --bundle "$work/$hardware-$number-${SLURM_RESTART_COUNT:-0}.zip" &
  # Near the time limit, gpumatrix still writes the bundle of what has finished.
  trap 'kill -TERM $!; wait $!' TERM
  wait $!
}

merge() {
  cd "$1/project"
  gpumatrix merge "$1"/*.zip --profile nightly --store "$1/../store" --html "$1/report.html"
}

if [[ ${1:-} == submit && $# -ge 3 ]]; then
  submit "${@:2}"
elif [[ ${1:-} == task && $# == 4 ]]; then
  task "${@:2}"
elif [[ ${1:-} == merge && $# == 2 ]]; then
  merge "$2"
else
  echo "usage: $0 submit FOLDER HARDWARE:GRES_TYPE:SHARDS ..." >&2
  exit 2
fi
