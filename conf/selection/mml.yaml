# Bilingual modified Moore-Lewis, from n-gram models.
method: mml
