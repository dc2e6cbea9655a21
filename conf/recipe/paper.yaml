# Joty et al.'s settings, and NPLM's where they name none.
optimizer: sgd
learning_rate: 1.0
schedule: halving
epochs: 25
patience: null
batch_size: 1000
noise_samples: 100
dropout: 0.0
batch_dropout: 0.0
weight_decay: 0.0
clip: 5.0
init: nplm
