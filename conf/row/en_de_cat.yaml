# @package _global_
name: en_de_cat
data:
  source: en
  target: de
