"""Two models run on one input, with their layers paired: where `compare` and `transfer` start."""
