"""The `vitac` command. Each command parses arguments and calls one public function."""
