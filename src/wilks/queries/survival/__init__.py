"""What a survival model says beyond its table: curves, restricted means and checks."""
