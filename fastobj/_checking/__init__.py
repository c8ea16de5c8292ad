"""`fastobj.check`: examines any objective on the data it is to train on."""
