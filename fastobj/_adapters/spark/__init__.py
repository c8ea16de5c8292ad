"""All that is particular to Spark, on `xgboost.spark`."""
