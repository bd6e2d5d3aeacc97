"""Learners, and the procedure that selects, fits and resamples them."""
