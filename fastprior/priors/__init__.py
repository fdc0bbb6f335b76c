"""Prior boxes: plain Python that prepares the small tables of one kernel."""
