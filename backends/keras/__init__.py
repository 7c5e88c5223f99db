"""Keras: walk a model into the graph, and write the graph as a functional model."""
