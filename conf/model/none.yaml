# @package _global_
# No network: with translation=ncode, the run builds a translator alone.
train_model: false
