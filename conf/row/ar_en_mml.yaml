# @package _global_
defaults:
  - override /selection: mml

name: ar_en_mml
data:
  source: ar
  target: en
selection:
  keep: 0.2
