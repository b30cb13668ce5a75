"""The factors of the relation's integrals, and their products."""
