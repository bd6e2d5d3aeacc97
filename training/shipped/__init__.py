"""Rebuilding the shipped model packages."""
