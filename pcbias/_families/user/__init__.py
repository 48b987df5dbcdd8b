"""A network that isn't built in: the user's own, or one of torchvision's."""
