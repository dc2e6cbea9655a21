# @package _global_
# Noise-contrastive estimation (NCE), as in Joty et al.
output: nce
