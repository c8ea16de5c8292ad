"""What an objective is, and the checked passes that compute it."""
