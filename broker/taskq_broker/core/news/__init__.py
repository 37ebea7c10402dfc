"""What nodes tell the broker, and what follows when they tell it nothing."""
