"""Each touch's credit, by a model or a rule, and how sure that is."""
