# Train on every out-of-domain pair.
method: none
