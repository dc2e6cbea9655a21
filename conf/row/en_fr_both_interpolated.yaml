# @package _global_
name: en_fr_both_interpolated
data:
  source: en
  target: fr
translation:
  bilingual: both
  target_lm: interpolated
