"""The page and its server: Review, the parts that the live tabs share with it, and reports."""
