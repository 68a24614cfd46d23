"""Plain values and interfaces that all other parts share. It imports nothing else of ours."""
