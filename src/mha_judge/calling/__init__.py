"""Loading a submission, and making one call in a way that is known. `inference` finds that way."""
