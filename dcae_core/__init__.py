"""The science: methods, losses, metrics and the training loop, in PyTorch."""
