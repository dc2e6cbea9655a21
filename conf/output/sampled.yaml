# @package _global_
# A softmax over noise words and the source word's most frequent translations.
output: sampled
