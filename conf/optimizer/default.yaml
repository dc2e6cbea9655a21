# @package _global_
# The optimizer that recipe.optimizer names.
optimizer: null
