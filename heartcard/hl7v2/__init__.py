"""HL7 v2 over MLLP: triggers in, results out."""
