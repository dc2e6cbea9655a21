# @package _global_
# The base of the sweeps for the papers' tables. Each job is one option of the group `row`.
# Tables with the same hydra.sweep.dir share the jobs that they have in common.
hydra:
  mode: MULTIRUN
  job:
    config:
      override_dirname:
        exclude_keys: [sweep, row, seed, translation]
  sweep:
    subdir: ${hydra.runtime.choices.row}_${translation.method}_${seed}_${digest:${hydra.job.override_dirname}}
