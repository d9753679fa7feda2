"""Layouts written by a language model, checked and repaired in code."""
