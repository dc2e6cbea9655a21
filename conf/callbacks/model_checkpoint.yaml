# Lightning's ModelCheckpoint, which keeps the best checkpoint under lightning/checkpoints/ in the run directory.
model_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: dev/perplexity
  mode: min
  save_top_k: 1
