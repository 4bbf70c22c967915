"""A model as people read it: in a terminal, a notebook, a figure or a web page."""
