"""The cards and hosts to plan for."""
