# @package _global_
name: ar_en_cat_all
data:
  source: ar
  target: en
