# @package _global_
# Joty et al., Table 6: NDAM with and against modified Moore-Lewis selection.
defaults:
  - /table
  - /row: null
  - override /translation: ncode

hydra:
  sweeper:
    params:
      row: >-
        ar_en_cat_all, ar_en_v1_all, ar_en_mml, ar_en_v1_mml, en_de_cat, en_de_v1, en_de_mml, en_de_v1_mml
