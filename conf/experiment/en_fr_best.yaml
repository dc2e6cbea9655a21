# @package _global_
defaults:
  - override /adaptation: finetune
  - override /recipe: best
  - override /output: sampled

name: en_fr_best
noise: damped
self_normalization: 0.05
adaptation:
  general: tag
  epochs: 1
  rate: 0.15
data:
  source: en
  target: fr
