"""Heart failure at any LVEF: the risk of death, dangers, and the drugs, devices and care that are due."""
