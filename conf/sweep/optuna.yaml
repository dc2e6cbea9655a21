# @package _global_
# Searches for the lowest dev perplexity. It needs the `optuna` extra:
#   python train.py +experiment=ar_en_ndam_v1 +sweep=optuna
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  # The sweeper announces the best trial at this level.
  hydra_logging:
    loggers:
      hydra_plugins.hydra_optuna_sweeper:
        level: INFO
  sweeper:
    direction: minimize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 1
    params:
      adaptation.lam: interval(0.1, 1.0)
      recipe.weight_decay: interval(0.0, 0.3)
      recipe.learning_rate: tag(log, interval(0.0005, 0.008))

# Fixed, so that every trial uses the same teachers.
teacher:
  recipe:
    weight_decay: 0.1
    learning_rate: 0.002
