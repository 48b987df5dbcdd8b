"""The models: dense networks, the paper's CNNs, a user's own network, and Deep LDA."""
