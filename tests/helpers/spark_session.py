"""A real Spark session with two workers, on loopback."""

import os
import sys


def start(more=None):
    from pyspark.sql import SparkSession

    # The workers are other processes, which must find this Python.
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.execution.arrow.pyspark.enabled": "true",
    }
    session = SparkSession.builder.master("local[2]").config(map=settings | (more or {})).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    return session
