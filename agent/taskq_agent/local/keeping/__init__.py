"""What a keeper does with an attempt. All of it runs in the process of `local/keeper.py`."""
