# @package _global_
# Lavergne et al.'s best system: pooled tuples, an interpolated target model, and a second pass with four SOUL
# language models, each trained on a random part of the out-of-domain text and then on all the in-domain text.
defaults:
  - override /model: lm
  - override /adaptation: finetune
  - override /translation: ncode
  - override /output: soul

name: en_fr_limsi
data:
  source: en
  target: fr
  use_in_domain: false
ensemble:
  members: 4
adaptation:
  rate: 1.0
translation:
  bilingual: pooled
  target_lm: interpolated
  target_order: 4
  neural: rescoring
  tuner: mert
  tuning_runs: 4
