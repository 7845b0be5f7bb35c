"""Response curves, and the budgets that they lead to."""
