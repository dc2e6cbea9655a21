# @package _global_
defaults:
  - override /adaptation: finetune
  - override /recipe: best
  - override /output: sampled

name: en_de_best
noise: damped
self_normalization: 0.05
adaptation:
  general: tag
  epochs: 1
  rate: 0.15
data:
  source: en
  target: de
# Chosen on 4M n-grams, which need less regularisation than the 1.4M behind recipe=best.
recipe:
  batch_size: 2048
  table_learning_rate: 0.012
  weight_decay: 0.08
  dropout: 0.05
  batch_dropout: 0.1
