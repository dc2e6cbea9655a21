# @package _global_
defaults:
  - override /adaptation: ndam_v2

name: ar_en_v2_news
data:
  source: ar
  target: en
  out_domains: [news]
