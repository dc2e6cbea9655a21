# @package _global_
# Joty et al., Table 2: perplexity by method and out-of-domain corpus.
defaults:
  - /table
  - /row: null

hydra:
  sweeper:
    params:
      row: >-
        ar_en_in, ar_en_news_alone, ar_en_un_alone, ar_en_cat_news, ar_en_v1_news, ar_en_v2_news,
        ar_en_cat_un, ar_en_v1_un, ar_en_v2_un, ar_en_cat_all, ar_en_v1_all, ar_en_v2_all, en_de_in,
        en_de_cat, en_de_v1, en_de_v2
