"""Time convtwin beside its peers, and each feature by itself."""
