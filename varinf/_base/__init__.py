"""Plumbing that every layer shares: errors, arrays, precision, memory, time and files."""
