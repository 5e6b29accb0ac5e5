"""All that runs on a node: the agent, the processes that it supervises, and pytest in them."""
