"""Configs, catalogues and result files."""
