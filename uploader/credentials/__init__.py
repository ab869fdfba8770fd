"""What a credential looks like, which ones this machine has, and the search for both."""
