# Weights each n-gram by λ + (1 - λ) p(θi).
method: ndam_v1
