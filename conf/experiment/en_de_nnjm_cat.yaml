# @package _global_
name: en_de_nnjm_cat
data:
  source: en
  target: de
