"""Inputs and outputs: files, object stores, databases and dataframes."""
