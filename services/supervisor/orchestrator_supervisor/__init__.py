"""`orchestratord`: it starts every service on one machine, or one service alone."""
