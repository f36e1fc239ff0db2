"""Readers for users' own files. Their public names are in :mod:`pyg_gauge.datasets`."""
