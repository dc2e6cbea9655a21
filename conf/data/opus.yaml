# The papers' corpora, or their nearest public equivalents, downloaded into the cache. See docs/opus.md.
opus: true
