"""Rewrites that keep a graph's numbers, and make its layers line up with its twin's."""
