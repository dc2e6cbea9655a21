# @package _global_
name: en_fr_nnjm_in
data:
  source: en
  target: fr
  out_domains: []
