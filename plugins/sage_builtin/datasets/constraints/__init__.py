"""What is valid traffic in each built-in dataset, and in the exports of common flow meters."""
