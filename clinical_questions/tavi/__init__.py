"""Survival after TAVI."""
