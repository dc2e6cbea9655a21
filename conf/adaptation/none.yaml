# The plain NNJM. It accepts `lam` and ignores it, so that one sweep can cross methods with λ.
method: none
