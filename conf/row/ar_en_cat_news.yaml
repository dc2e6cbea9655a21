# @package _global_
name: ar_en_cat_news
data:
  source: ar
  target: en
  out_domains: [news]
