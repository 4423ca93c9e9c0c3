"""Fitted machines: immutable pytrees that predict."""
