"""Has commands and models answer a run's reviews, and tells people of those that wait for them."""
