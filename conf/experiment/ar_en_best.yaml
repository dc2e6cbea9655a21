# @package _global_
defaults:
  - override /adaptation: tag
  - override /recipe: best

name: ar_en_best
output: sampled
noise: damped
self_normalization: 0.05
data:
  source: ar
  target: en
