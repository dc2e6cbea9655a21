# @package _global_
defaults:
  - override /adaptation: ndam_v1

name: en_fr_ndam_v1
data:
  source: en
  target: fr
