# The CPU, even if there is a GPU.
accelerator: cpu
