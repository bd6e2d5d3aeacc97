"""The services, from an HTTP request to cards."""
