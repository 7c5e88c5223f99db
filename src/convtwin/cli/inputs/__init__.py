"""Example inputs, from a typed shape, an array file or an image."""
