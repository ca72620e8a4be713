"""A judge for multi-head attention. The command line is its interface: see `cli`."""
