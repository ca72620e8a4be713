"""All that is printed or drawn. Nothing here decides anything."""
