# @package _global_
defaults:
  - override /adaptation: ndam_v2

name: ar_en_ndam_v2
data:
  source: ar
  target: en
