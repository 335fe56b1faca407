"""What an alert tells people: who is behind it, in which words, and what to do."""
