"""Users' own code: what identifies it, how it reaches workers, and how its errors are told."""
