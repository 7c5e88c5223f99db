"""Writing Python source: expressions, names, and repeated blocks written once."""
