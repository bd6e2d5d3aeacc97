"""Assessments for interface engines: POST /assess, the look-up of a chart, and results as FHIR."""
