"""The black hole–host relation of Schulze & Wisotzki 2014."""
