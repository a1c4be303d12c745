"""Files: reading tables, writing safely, archives, and the record of what a result read."""
