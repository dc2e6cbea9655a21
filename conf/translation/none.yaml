# Train and evaluate the network only.
method: none
