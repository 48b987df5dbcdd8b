"""Statistics on arrays: LOC, intervals and the rules that judge training and labels."""
