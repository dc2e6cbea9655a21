# @package _global_
name: ar_en_news_alone
data:
  source: ar
  target: en
  out_domains: [news]
  use_in_domain: false
