"""Simulated trials and design studies."""
