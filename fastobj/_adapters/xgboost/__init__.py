"""All that is particular to XGBoost: its C API, objectives, versions, threads and training loop."""
