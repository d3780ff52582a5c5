"""A DeepSpeed file: reading it, holding it against the recipe, and filling in what it leaves open."""
