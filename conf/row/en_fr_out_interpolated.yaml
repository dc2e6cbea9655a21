# @package _global_
name: en_fr_out_interpolated
data:
  source: en
  target: fr
translation:
  bilingual: out
  target_lm: interpolated
