"""The components of the training loop: epochs, checkpoints, early stopping and augmentation."""
