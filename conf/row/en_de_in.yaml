# @package _global_
name: en_de_in
data:
  source: en
  target: de
  out_domains: []
