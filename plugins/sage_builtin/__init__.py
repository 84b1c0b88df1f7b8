"""The methods that ship with sage-bench, registered as any plugin's are."""
