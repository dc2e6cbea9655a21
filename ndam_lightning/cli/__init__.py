"""The `ndam` command. Its modules import the other packages lazily, so that `ndam --help` starts quickly."""
