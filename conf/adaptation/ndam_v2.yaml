# Weights each n-gram by λ + (1 - λ) (p(θi) - p(θo)), and by no less than 0.
method: ndam_v2
