# @package _global_
name: en_fr_in_in
data:
  source: en
  target: fr
translation:
  bilingual: in
  target_lm: in
