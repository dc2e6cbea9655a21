# @package _global_
# Joty et al., Table 3: Arabic-English baselines in BLEU.
defaults:
  - /table
  - /row: null
  - override /translation: ncode

hydra:
  sweeper:
    params:
      row: >-
        ar_en_in, ar_en_cat_news, ar_en_cat_in_news, ar_en_cat_un, ar_en_cat_in_un, ar_en_cat_all,
        ar_en_cat_in_all
