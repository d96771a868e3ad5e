"""The world model in use: as an environment, and beside what really happened."""
