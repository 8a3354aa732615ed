"""Seeded random rule sets, and packets aimed at their edges."""
