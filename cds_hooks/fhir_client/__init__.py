"""Fetching what a hook's prefetch lacks."""
