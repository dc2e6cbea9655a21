# @package _global_
# One Weights & Biases run for each job, which is offline unless you are logged in.
logger: wandb
