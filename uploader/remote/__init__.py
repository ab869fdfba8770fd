"""A round on the Hub: its repos, its records, and what the repos really hold."""
