# @package _global_
# The structured output layer (SOUL) of Lavergne et al.: a short list, and a tree of word classes.
output: soul
