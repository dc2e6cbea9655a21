# A language model with Lavergne et al.'s history and vocabulary, for output=soul. It also learns from mono.<language>.
source_words: 0
source_vocabulary: 5
history: 10
target_vocabulary: 500000
embedding: 64
hidden: [256]
