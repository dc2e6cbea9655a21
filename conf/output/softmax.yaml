# @package _global_
# The full softmax, which is exact but slow for a large vocabulary.
output: softmax
