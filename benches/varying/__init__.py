"""Models whose shapes vary, or that branch or keep state, beside their usual runtimes."""
