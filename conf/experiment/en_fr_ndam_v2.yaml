# @package _global_
defaults:
  - override /adaptation: ndam_v2

name: en_fr_ndam_v2
data:
  source: en
  target: fr
