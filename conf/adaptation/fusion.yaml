# Joins an in-domain and an out-of-domain network, and trains the whole on in-domain text.
method: fusion
