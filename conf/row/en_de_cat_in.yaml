# @package _global_
name: en_de_cat_in
data:
  source: en
  target: de
  out_domains: []
translation:
  out_domains: [all]
