"""Drivers for real devices: plain classes that import their SDKs only when opened."""
