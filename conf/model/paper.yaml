# Joty et al.'s sizes, which are the schema's defaults: 9 source words and 4 of history, vocabularies of 20,000 and
# 40,000, embeddings of 150 and a hidden layer of 750.
{}
