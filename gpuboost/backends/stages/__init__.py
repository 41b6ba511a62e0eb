"""The interface of each stage that both back ends implement, and the formulas they share."""
