# @package _global_
name: ar_en_nnjm_cat
data:
  source: ar
  target: en
