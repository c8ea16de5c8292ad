"""All that is particular to Dask, on `xgboost.dask`."""
