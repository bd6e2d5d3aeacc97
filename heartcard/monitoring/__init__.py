"""Keeping models good: a report from the record, and refitting on new outcomes. Needs the `train` extra."""
