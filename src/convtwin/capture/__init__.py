"""From a model and an example to a graph that holds for other inputs too."""
