"""Sends files to the Hub. passes.py has the order of the stages, and the other modules each serve one."""
