# About five times as fast as the paper's sizes, for sweeps.
target_vocabulary: 8000
embedding: 64
hidden: [256]
