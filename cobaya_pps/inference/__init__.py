"""The penalised fit, its errors, and statistics of chains."""
