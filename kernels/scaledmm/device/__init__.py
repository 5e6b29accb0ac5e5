"""The code that runs on the device. It chooses nothing: tiles and paths come from the plan."""
