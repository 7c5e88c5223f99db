"""One package per framework: read a model into the graph, write one out, and run it."""
