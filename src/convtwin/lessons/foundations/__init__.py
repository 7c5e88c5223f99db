"""How convolutional networks work."""
