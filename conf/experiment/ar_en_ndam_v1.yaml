# @package _global_
defaults:
  - override /adaptation: ndam_v1

name: ar_en_ndam_v1
data:
  source: ar
  target: en
