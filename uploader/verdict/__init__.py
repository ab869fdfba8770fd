"""Whether a round is safe: the fate of each file, and the rules that concern the round as a whole."""
