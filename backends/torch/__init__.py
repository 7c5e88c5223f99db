"""PyTorch: trace a module into the graph, and write the graph as a module."""
