"""The neutral graph that readers produce and writers consume, and the passes between them."""
