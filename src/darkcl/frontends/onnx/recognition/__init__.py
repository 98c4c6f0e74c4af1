"""Recognize what a file's outputs mean, from its metadata or by testing its head. Never guess."""
