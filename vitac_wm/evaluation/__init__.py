"""How good a world model is: scores, and reports of them."""
