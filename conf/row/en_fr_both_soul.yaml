# @package _global_
defaults:
  - override /adaptation: none

name: en_fr_both_soul
data:
  source: en
  target: fr
translation:
  bilingual: both
  target_lm: both
