"""What goes wrong between PyTorch and Keras without raising."""
