# One GPU. The run fails if there is none.
accelerator: gpu
