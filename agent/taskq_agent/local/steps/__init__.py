"""The steps of a launch, one a file. `local/equipment.py` lists them in order."""
