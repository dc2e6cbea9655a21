# The fast recipe, for longer and with tied embeddings. +experiment=<pair>_best adds the output layer that suits it.
epochs: 8
batch_dropout: 0.2
weight_decay: 0.15
tied: true
