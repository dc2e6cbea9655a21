# @package _global_
name: en_fr_out_out
data:
  source: en
  target: fr
translation:
  bilingual: out
  target_lm: out
