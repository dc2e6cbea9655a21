# A model for each domain, interpolated with weights that EM finds on dev.
method: mixture
