"""What there is to tell about a stored run. Reports, metrics and pages each lay it out."""
