"""Games as environments with the APIs of PettingZoo and of vectorized libraries."""
