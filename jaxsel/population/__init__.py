"""The population model: quasars in luminosity, measured mass and redshift (Zhang & Lu)."""
