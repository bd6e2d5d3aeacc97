class InputError(ValueError):
    """Something that a user gave us is wrong. The message names the cause and the place, and holds no patient data."""
