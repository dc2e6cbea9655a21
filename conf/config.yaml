# `schema` holds every key with its default; `python train.py --cfg job` prints them.
defaults:
  - schema
  - data: sample
  - model: paper
  - recipe: fast
  - adaptation: none
  - selection: none
  - translation: none
  - encoder: default
  - output: nce
  - weighting: default
  - optimizer: default
  - scheduler: default
  - trainer: default
  - callbacks: none
  - logger: wandb
  - _self_
  - override hydra/job_logging: none

hydra:
  job:
    name: train
  run:
    dir: outputs/${stamp:}
  sweep:
    dir: multirun/${stamp:}
    subdir: ${hydra.job.num}
  # A run saves its own config.yaml, and only after it has locked the directory.
  output_subdir: null
  hydra_logging:
    handlers:
      console:
        stream: ext://sys.stderr
    root:
      level: WARNING
  help:
    app_name: ndam train
    header: "Train a joint model, for example: ndam train +experiment=ar_en_ndam_v1 data.root=DIR"
