"""Port whole model zoos, and write their support tables."""
