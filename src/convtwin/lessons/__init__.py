"""Lessons on convolution and on porting, whose numbers and pictures are computed on the spot."""
