# @package _global_
defaults:
  - override /adaptation: finetune

name: en_fr_pooled_adapted_soul
data:
  source: en
  target: fr
translation:
  bilingual: pooled
  target_lm: interpolated
