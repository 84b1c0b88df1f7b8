"""What makes a row valid traffic: text -> declaration -> rulebook -> checker, and room to move."""
