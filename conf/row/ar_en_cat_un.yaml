# @package _global_
name: ar_en_cat_un
data:
  source: ar
  target: en
  out_domains: [un]
