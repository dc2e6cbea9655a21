"""Domain adaptation: instance weightings, teachers and adaptation methods."""
