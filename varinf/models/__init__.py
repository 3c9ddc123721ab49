"""Models: log tables, evidence, the factor algebra, and what results have in common."""
