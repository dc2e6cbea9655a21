# @package _global_
# A pretrained Hugging Face encoder-decoder. The default is the OPUS-MT model of the language pair.
defaults:
  - /seq2seq_schema
  - _self_

name: seq2seq
# The sizes of joint teachers, as in model=small.
model:
  target_vocabulary: 8000
  embedding: 64
  hidden: [256]
