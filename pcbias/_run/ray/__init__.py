"""The Ray executor. Nothing else imports Ray."""
