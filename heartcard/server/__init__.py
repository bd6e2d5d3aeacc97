"""The web application, and the process around it."""
