"""What valid traffic is: the statements, their language, the feasible set and the one checker."""
