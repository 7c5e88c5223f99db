"""Models named by a line of text: a file, the user's code, or an entry in a zoo."""
