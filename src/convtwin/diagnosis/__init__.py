"""Find where two models differ, confirm why, and say what to change."""
