# @package _global_
defaults:
  - override /adaptation: ndam_v1
  - override /selection: mml

name: en_de_v1_mml
data:
  source: en
  target: de
selection:
  keep: 0.2
