"""What runs spend: prices, and the budgets that many runs share."""
