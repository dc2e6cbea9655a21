"""Other tools' formats: NPLM models, Moses n-best lists and subword pieces."""
