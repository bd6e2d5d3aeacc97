"""An assessment in a clinician's words, for a card or a page."""
