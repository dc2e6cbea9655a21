# Trains a general model, or takes start_from=MODEL, and makes a few more passes on in-domain text.
method: finetune
