# LIMSI's filter: in-domain perplexity of both sides, and lexical coverage.
method: perplexity
