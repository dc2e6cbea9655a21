# @package _global_
# Lavergne et al., Table 1: the text behind the bilingual and the target model, with no network.
defaults:
  - /table
  - /row: null
  - override /translation: ncode

train_model: false
translation:
  target_order: 4
  tuner: mert
  tuning_runs: 4

hydra:
  sweeper:
    params:
      row: >-
        en_fr_in_in, en_fr_in_interpolated, en_fr_out_out, en_fr_out_both, en_fr_out_interpolated,
        en_fr_both_out, en_fr_both_both, en_fr_both_interpolated, en_fr_pooled_out, en_fr_pooled_both,
        en_fr_pooled_interpolated
