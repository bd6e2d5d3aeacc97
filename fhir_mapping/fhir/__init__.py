"""FHIR's resources and data types, as far as we read them."""
