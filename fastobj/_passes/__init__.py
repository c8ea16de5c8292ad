"""How a kernel is run on a call's rows: reading them, checked sweeps, threads and workspaces."""
