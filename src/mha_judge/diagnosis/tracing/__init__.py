"""Recording one run of Python code, and finding the place where its numbers first go wrong."""
