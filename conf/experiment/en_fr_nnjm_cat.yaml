# @package _global_
name: en_fr_nnjm_cat
data:
  source: en
  target: fr
