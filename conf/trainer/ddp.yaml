# DDP on all GPUs of the machine, or on as many as trainer.devices says.
accelerator: gpu
strategy: ddp
devices: -1
