"""What each fact is: its codes, units and searches, from `definitions/` and the site file."""
