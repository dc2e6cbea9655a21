# @package _global_
name: en_fr_out_both
data:
  source: en
  target: fr
translation:
  bilingual: out
  target_lm: both
