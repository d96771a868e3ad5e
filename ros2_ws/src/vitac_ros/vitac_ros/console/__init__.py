"""The live tabs of the browser console: what they are sent, and how a command opens them."""
