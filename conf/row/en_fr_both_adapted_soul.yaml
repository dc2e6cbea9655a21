# @package _global_
defaults:
  - override /adaptation: finetune

name: en_fr_both_adapted_soul
data:
  source: en
  target: fr
translation:
  bilingual: both
  target_lm: both
