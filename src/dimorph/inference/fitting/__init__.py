"""One formula's constants: their least-squares fit, and how well they are known."""
