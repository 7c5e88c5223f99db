"""Plant known faults in ports of zoo models, and count how many `compare` names."""
