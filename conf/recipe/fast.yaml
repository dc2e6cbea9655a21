# The schema's defaults: Adam and row-wise RMSprop, warm-up and linear decay, dropout and early stopping.
{}
