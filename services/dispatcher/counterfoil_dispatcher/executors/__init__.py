"""Perform a lane's actions. Each call is keyed, so an action cut short can simply be done again."""
