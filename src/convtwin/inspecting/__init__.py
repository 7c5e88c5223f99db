"""What one model shows before it is ported: its layers, receptive fields and pitfalls."""
