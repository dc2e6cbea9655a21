# @package _global_
defaults:
  - override /adaptation: ndam_v1

name: en_de_v1
data:
  source: en
  target: de
