"""A whole Bulk FHIR export, patient by patient: worklists and training tables."""
