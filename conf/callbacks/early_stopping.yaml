# Lightning's EarlyStopping on dev perplexity, which applies in addition to recipe.patience.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: dev/perplexity
  mode: min
  min_delta: 0.01
  patience: 2
