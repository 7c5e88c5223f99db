"""What makes twins that agree at inference train apart."""
