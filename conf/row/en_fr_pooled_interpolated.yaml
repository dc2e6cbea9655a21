# @package _global_
name: en_fr_pooled_interpolated
data:
  source: en
  target: fr
translation:
  bilingual: pooled
  target_lm: interpolated
