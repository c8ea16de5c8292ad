"""The policy and the state of one training, in any library."""
