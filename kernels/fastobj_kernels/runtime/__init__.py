"""Runs a compiled loop over whole arrays: jobs, tiles and threads."""
