# DDP on two CPU processes.
accelerator: cpu
strategy: ddp
devices: 2
