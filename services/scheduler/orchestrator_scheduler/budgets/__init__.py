"""What agents have spent, and the budgets that it counts against. The engine decides by them."""
