# @package _global_
# The weighting of the adaptation method, if it has one.
weighting: null
