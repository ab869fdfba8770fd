"""Help with writing a manifest: the drafts of `init`, and the lints of `check`."""
