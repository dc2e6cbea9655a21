# The bundled, model-written sample. Give data.root=DIR to train on real corpora.
root: null
