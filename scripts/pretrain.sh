#!/bin/bash
# Makes the shipped policy, world model and judge in runs/, and what the benchmarks' studies read.
# Running it again resumes.
set -euo pipefail
cd "$(dirname "$0")/.."
export VITAC_CACHE=runs/cache
tasks=(cuboid u-block charger cucumber)

simulate() { # FOLDER OPTIONS...
  for task in "${tasks[@]}"; do vitac simulate --task "$task" --out "$1/$task" "${@:2}"; done
}
model() { # NAME ARGUMENTS...
  [ -f "runs/models/$1/vitac.json" ] || vitac train "${@:2}" --no-judge --out "runs/models/$1"
}
policy() { # NAME ARGUMENTS...
  [ -f "runs/policies/$1/policy.json" ] ||
    vitac policy train "${@:2}" --preset tiny --model runs/models/1 --out "runs/policies/$1"
}
subset() { # NAME, then how many demonstrations of each task
  local counts=("${@:2}")
  for n in "${!tasks[@]}"; do
    local all=("runs/demos/${tasks[n]}"/*.mcap)
    mkdir -p "runs/subsets/$1/${tasks[n]}"
    ln -sfr "${all[@]:0:counts[n]}" "runs/subsets/$1/${tasks[n]}"
  done
}

if [ ! -f runs/models/1/vitac.json ]; then
  simulate runs/first --episodes 260 --failures 0.35 --counterfactuals 0.5
  model 1 runs/first --preset tiny --steps 9000 --no-memory --own-context 0 --contact-weight 0 --held-out 0
  rm -r runs/first runs/cache
fi

simulate runs/demos --episodes 120 --seed 10000
subset few 4 2 12 1
subset blind 12 12 40 3
policy many runs/demos --steps 7000
policy few runs/subsets/few --steps 3000
policy blind runs/subsets/blind --steps 3000 --no-touch
policy unseen runs/subsets/few --steps 3000 --seed 1
[ -d runs/rollouts ] || rm -rf runs/cache

seed=20000
for name in few many blind; do
  simulate runs/rollouts/$name --policy runs/policies/$name --episodes 70 --seed $seed --counterfactuals 0.6
  seed=$((seed + 1000))
done

if [ ! -f runs/models/5/vitac.json ]; then
  simulate runs/second --episodes 110 --seed 1000 --failures 0.5 --counterfactuals 0.7
  model 2 runs/second --init runs/models/1 --memory --steps 800 --learning-rate 7e-4
  model 3 runs/second runs/demos --weights 3,1 --init runs/models/2 \
    --steps 1960 --batch 32 --learning-rate 1.5e-3 --seed 1
  all=(runs/rollouts runs/second runs/demos --weights 6,3,1 --batch 32 --learning-rate 1.5e-3)
  model 4 "${all[@]}" --init runs/models/3 --planes-m 0.026,0.06 --steps 3282 --seed 2
  model 5 "${all[@]}" --init runs/models/4 --layout-steps 10000 --steps 3400 --seed 3
  rm -r runs/second runs/cache
fi

simulate runs/scripted --episodes 110 --seed 2200 --failures 0.35 --counterfactuals 0.6
model final runs/rollouts runs/scripted runs/demos --weights 5,3.5,1.5 --init runs/models/5 \
  --layout-steps 14000 --steps 1600 --batch 32 --learning-rate 1e-3 --seed 4

vitac judge runs/models/final runs/demos runs/scripted runs/rollouts
simulate runs/ordinary/scripted --episodes 25 --seed 530000
simulate runs/ordinary/many --episodes 25 --seed 531000 --policy runs/policies/many
vitac surprise runs/models/final runs/ordinary
