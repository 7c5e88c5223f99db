"""Which weighted layer of one graph is which of another."""
