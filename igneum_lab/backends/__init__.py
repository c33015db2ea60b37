"""Devices that hash, behind one protocol, and the one routine that times them."""
