# @package _global_
name: ar_en_cat_in_news
data:
  source: ar
  target: en
  out_domains: []
translation:
  out_domains: [news]
