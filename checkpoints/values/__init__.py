"""Turns users' values into stored text, and back."""
