# @package _global_
name: ar_en_un_alone
data:
  source: ar
  target: en
  out_domains: [un]
  use_in_domain: false
