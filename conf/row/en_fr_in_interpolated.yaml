# @package _global_
name: en_fr_in_interpolated
data:
  source: en
  target: fr
translation:
  bilingual: in
  target_lm: interpolated
