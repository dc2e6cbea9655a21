# @package _global_
name: ar_en_nnjm_in
data:
  source: ar
  target: en
  out_domains: []
