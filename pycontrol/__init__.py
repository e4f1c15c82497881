"""Controllers, and the trials, training and checks that run them."""
