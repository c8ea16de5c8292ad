"""The compiled half of fastobj: arrays in, arrays out. Nothing here is public API."""
