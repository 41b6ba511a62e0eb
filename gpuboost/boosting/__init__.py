"""Forward stagewise additive modelling: one round loop, and a small step for each booster."""
