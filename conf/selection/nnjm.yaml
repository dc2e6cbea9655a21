# The cross-entropy difference of an in-domain and an out-of-domain joint model.
method: nnjm
