# @package _global_
# The feed-forward encoder, whose sizes are under model.
encoder: null
