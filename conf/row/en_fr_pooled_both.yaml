# @package _global_
name: en_fr_pooled_both
data:
  source: en
  target: fr
translation:
  bilingual: pooled
  target_lm: both
