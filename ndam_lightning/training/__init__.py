"""The LightningModule and DataModule, the optimizer, and callbacks."""
