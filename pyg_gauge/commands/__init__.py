"""What ``pyg-gauge predict`` and ``relax`` do, and the files that they write."""
