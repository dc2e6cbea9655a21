# No further callbacks. A run always writes a checkpoint to resume from, and keeps the model that is best on dev.
{}
