# @package _global_
# The recommended recipe for a pretrained model: in-domain fine-tuning at a rate chosen on dev, and then reranking.
defaults:
  - override /model: seq2seq
  - override /adaptation: finetune

name: seq2seq
model:
  rerank: true
