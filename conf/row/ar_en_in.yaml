# @package _global_
name: ar_en_in
data:
  source: ar
  target: en
  out_domains: []
