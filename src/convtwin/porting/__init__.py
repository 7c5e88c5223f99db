"""Ports: read a model, write its twin, and verify one against the other."""
