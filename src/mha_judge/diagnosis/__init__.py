"""Finding out why a submission is wrong, from its behaviour alone."""
