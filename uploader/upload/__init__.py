"""Sends files to the Hub. run.py has the stages; the other modules each serve one of them."""
