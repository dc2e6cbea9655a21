# @package _global_
name: ar_en_cat_in_un
data:
  source: ar
  target: en
  out_domains: []
translation:
  out_domains: [un]
