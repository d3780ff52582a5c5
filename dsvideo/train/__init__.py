"""Everything that runs on ranks. The only package that imports DeepSpeed."""
