# @package _global_
# The schedule that recipe.schedule names.
scheduler: null
