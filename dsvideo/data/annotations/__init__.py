"""Reads what annotation tools export. Nothing outside this folder knows a tool."""
