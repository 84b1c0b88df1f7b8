"""What an attacker may do."""
