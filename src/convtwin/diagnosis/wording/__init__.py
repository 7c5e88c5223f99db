"""How a difference is put in words, and its fix in code."""
