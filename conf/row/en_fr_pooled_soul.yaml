# @package _global_
defaults:
  - override /adaptation: none

name: en_fr_pooled_soul
data:
  source: en
  target: fr
translation:
  bilingual: pooled
  target_lm: interpolated
