# @package _global_
defaults:
  - override /adaptation: ndam_v2

name: en_de_v2
data:
  source: en
  target: de
