# Also build and tune a translator with the network in its search, and report BLEU.
method: ncode
