"""Port seeded random graphs in either direction, and judge each port by its source's output."""
