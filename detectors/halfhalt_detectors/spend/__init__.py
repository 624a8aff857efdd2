"""What runs spend: prices, amounts, and the messages for a budget that cannot count."""
