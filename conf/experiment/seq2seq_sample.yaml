# @package _global_
# A short demonstration: t5-small is fine-tuned for one epoch on the bundled English-German sample, and reranked.
defaults:
  - seq2seq
  - _self_

name: seq2seq_sample
data:
  source: en
  target: de
model:
  pretrained: google-t5/t5-small
  learning_rate: 0.0003
  epochs: 1
