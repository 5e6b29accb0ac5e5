"""Starting and ending process trees, and the messages between them."""
