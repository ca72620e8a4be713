"""What the answers alone tell, in any language: a known mistake, a stage, or a common trait."""
