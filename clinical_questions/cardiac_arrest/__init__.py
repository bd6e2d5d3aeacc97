"""Outcome after an in-hospital cardiac arrest."""
