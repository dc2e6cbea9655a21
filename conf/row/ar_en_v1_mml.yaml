# @package _global_
defaults:
  - override /adaptation: ndam_v1
  - override /selection: mml

name: ar_en_v1_mml
data:
  source: ar
  target: en
selection:
  keep: 0.2
