_target_: gru_encoder.GRUEncoder
size: 32
