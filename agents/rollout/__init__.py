"""Experience collection: the games that a learner plays, its opponents, and its replay buffer."""
