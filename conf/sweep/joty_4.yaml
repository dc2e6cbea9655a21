# @package _global_
# Joty et al., Table 4: NDAM against concatenation in Arabic-English BLEU.
defaults:
  - /table
  - /row: null
  - override /translation: ncode

hydra:
  sweeper:
    params:
      row: >-
        ar_en_cat_news, ar_en_v1_news, ar_en_v2_news, ar_en_cat_un, ar_en_v1_un, ar_en_v2_un, ar_en_cat_all,
        ar_en_v1_all, ar_en_v2_all
