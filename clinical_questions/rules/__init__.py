"""The rule engine: clauses about a patient, rules made of them, and the advice that follows."""
