"""The hand-written twins, their data and their training.

Each framework's twins have a module of their own, so that using one never loads the other.
"""
