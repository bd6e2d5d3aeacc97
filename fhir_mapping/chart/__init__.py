"""One patient's resources, from a server or from files, and how complete each list is."""
