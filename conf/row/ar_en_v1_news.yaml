# @package _global_
defaults:
  - override /adaptation: ndam_v1

name: ar_en_v1_news
data:
  source: ar
  target: en
  out_domains: [news]
