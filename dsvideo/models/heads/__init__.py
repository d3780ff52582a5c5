"""The whole models, each named after what follows its encoder."""
