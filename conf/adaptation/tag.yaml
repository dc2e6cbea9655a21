# Trains on all domains with a tag for each, and keeps the in-domain tag.
method: tag
