"""Calls on many cores or machines, through joblib. Nothing here knows of studies."""
