"""The features of the log-linear model. Each module has its features' labels, initial weights and values."""
