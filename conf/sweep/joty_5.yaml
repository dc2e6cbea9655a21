# @package _global_
# Joty et al., Table 5: English-German BLEU.
defaults:
  - /table
  - /row: null
  - override /translation: ncode

hydra:
  sweeper:
    params:
      row: >-
        en_de_in, en_de_cat, en_de_cat_in, en_de_v1, en_de_v2
