# @package _global_
defaults:
  - override /selection: mml

name: en_de_mml
data:
  source: en
  target: de
selection:
  keep: 0.2
