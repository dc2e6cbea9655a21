"""Data selection: scoring out-of-domain pairs, and choosing which to keep."""
