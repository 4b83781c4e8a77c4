"""The user's models: finding, naming and downloading them."""
