"""One module for each offline command."""
