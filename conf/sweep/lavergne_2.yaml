# @package _global_
# Lavergne et al., Table 2: a second pass with SOUL, before and after its adaptation.
defaults:
  - /table
  - /experiment: en_fr_limsi
  - /row: null

hydra:
  sweeper:
    params:
      row: >-
        en_fr_both_soul, en_fr_both_adapted_soul, en_fr_pooled_soul, en_fr_pooled_adapted_soul
