# @package _global_
defaults:
  - override /adaptation: ndam_v1

name: ar_en_v1_all
data:
  source: ar
  target: en
